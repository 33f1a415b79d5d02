# For SAC, and for TQC where tqc.yaml has no entry.
# `vectors` and `images` serve every env that has no entry of its own.
vectors: &vectors
  steps: 300_000
  n_envs: 8
  normalize: true
  learning_rate: 1.5e-3
  learning_starts: 1000
  batch_size: 128
  tau: 0.02
  train_freq: 4
  gradient_steps: 8
  n_steps: 2
  ent_coef: auto_0.05
  net_arch: [128, 128]

images:
  steps: 100_000
  normalize: true
  buffer_size: 100_000
  learning_starts: 1000

Pendulum-v1:
  <<: *vectors
  steps: 20_000
  learning_rate: {start: 7e-3}
  learning_starts: 256
  gamma: 0.96
  tau: 0.05
  gradient_steps: 16
  n_steps: 3
  net_arch: [64, 64]

MountainCarContinuous-v0:
  steps: 30_000
  learning_starts: 0
  gamma: 0.9999
  tau: 0.01
  train_freq: 32
  gradient_steps: 32
  ent_coef: auto_0.1
  use_sde: true
  use_expln: true
  log_std_init: -3.67
  net_arch: [64, 64]

LunarLanderContinuous-v3:
  <<: *vectors
  steps: 250_000
  learning_rate: {start: 1.5e-3, end: 1e-4}
  learning_starts: 4000
  tau: 0.03
  train_freq: 8
  gradient_steps: 16
  n_steps: 5
  target_entropy: -0.5

BipedalWalker-v3:
  steps: 500_000
  learning_rate: 7.3e-4
  buffer_size: 300_000
  learning_starts: 10_000
  gamma: 0.98
  tau: 0.02
  train_freq: 64
  gradient_steps: 64
  use_sde: true
  use_expln: true
  net_arch: [400, 300]

HalfCheetah-v5: &mujoco
  steps: 1_000_000
  learning_starts: 10_000

Hopper-v5:
  <<: *vectors
  steps: 200_000
  learning_rate: {start: 1.5e-3, end: 1e-4}
  learning_starts: 2000
  tau: 0.03
  train_freq: 8
  gradient_steps: 16
  n_steps: 4
  target_entropy: -1

Walker2d-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: {<<: *mujoco, steps: 2_000_000}
Swimmer-v5: {<<: *mujoco, gamma: 0.999}

FetchReach-v4:
  steps: 10_000
  n_envs: 2
  normalize: {observations: true, rewards: false}
  learning_rate: {start: 4e-3}
  learning_starts: 0
  batch_size: 128
  gamma: 0.8
  tau: 0.1
  train_freq: 10
  gradient_steps: 30
  ent_coef: auto_0.05
  replay: hindsight
  net_arch: [64, 64]

FetchPush-v4: &manipulation
  steps: 1_000_000
  learning_rate: 1e-3
  batch_size: 2048
  gamma: 0.95
  tau: 0.05
  replay: hindsight
  net_arch: [512, 512, 512]

FetchPickAndPlace-v4: *manipulation
FetchSlide-v4: {<<: *manipulation, steps: 3_000_000}
