# `vectors`, `images` and `atari` serve every env that has no entry of its own.
vectors:
  steps: 200_000
  n_envs: 8
  normalize: true
  learning_rate: {start: 1e-3, end: 1e-4}
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 128
  gradient_steps: 8
  target_update_interval: 500
  exploration_fraction: 0.2
  n_steps: 3
  double: true
  net_arch: [128, 128]

images:
  steps: 500_000
  normalize: true
  learning_rate: 2.5e-4
  buffer_size: 100_000
  learning_starts: 5000
  target_update_interval: 1000
  n_steps: 3
  double: true

atari:
  steps: 10_000_000
  buffer_size: 100_000
  learning_starts: 100_000
  target_update_interval: 1000
  exploration_final_eps: 0.01

CartPole-v1:
  steps: 50_000
  learning_rate: 2.3e-3
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 64
  train_freq: 256
  gradient_steps: 128
  target_update_interval: 10
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  net_arch: [256, 256]

MountainCar-v0:
  steps: 120_000
  learning_rate: 4e-3
  buffer_size: 10_000
  learning_starts: 1000
  batch_size: 128
  gamma: 0.98
  train_freq: 16
  gradient_steps: 8
  target_update_interval: 600
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
  net_arch: [256, 256]

LunarLander-v3: &lander
  steps: 100_000
  learning_rate: 6.3e-4
  buffer_size: 50_000
  learning_starts: 0
  batch_size: 128
  gradient_steps: -1
  target_update_interval: 250
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
  net_arch: [256, 256]

Acrobot-v1: *lander

# A table of values that start high, which explores in order. With the usual epsilon, Adam's jitter
# would drown values as small as 0.9 ** 30.
canter/OfficeCoffee-v0: &office
  steps: 200_000
  n_envs: 16
  gamma: 0.9
  net_arch: []
  heads: machine
  initial_value: 1
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.1
  learning_rate: 0.01
  adam_eps: 0.003
  buffer_size: 20_000
  learning_starts: 1000
  batch_size: 64
  train_freq: 1
  gradient_steps: 32
  target_update_interval: 16

canter/OfficeMail-v0: *office
canter/OfficeBoth-v0: *office
canter/OfficePatrol-v0: *office
