# `vectors` serves every env that has no entry of its own.

vectors:
  steps: 200_000
  normalize: true
  learning_rate: {start: 1e-3, end: 1e-4}
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 128
  target_update_interval: 500
  exploration_fraction: 0.2
  double: true
  net_arch: [128, 128]

# A table of values that start high, which explores in order. With the usual epsilon, Adam's jitter
# would drown values as small as 0.9 ** 30.
canter/OfficeCoffee-v0: &office
  steps: 200_000
  n_envs: 16
  gamma: 0.9
  net_arch: []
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
