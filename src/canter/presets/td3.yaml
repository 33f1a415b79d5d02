# For TD3 and DDPG. `vectors` and `images` serve every env that has no entry of its own.
vectors:
  steps: 300_000
  n_envs: 8
  normalize: true
  learning_starts: 1000
  batch_size: 128
  tau: 0.02
  train_freq: 4
  gradient_steps: 16
  n_steps: 2
  action_noise: normal
  net_arch: [128, 128]

images:
  steps: 100_000
  normalize: true
  learning_rate: 3e-4
  buffer_size: 100_000
  learning_starts: 1000
  action_noise: normal

Pendulum-v1:
  steps: 20_000
  learning_starts: 1000
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  action_noise: normal
  net_arch: [64, 64]

MountainCarContinuous-v0:
  steps: 300_000
  n_envs: 4
  action_noise: {kind: ornstein_uhlenbeck, sigma: 0.5}
  net_arch: [64, 64]

LunarLanderContinuous-v3: &box2d
  steps: 300_000
  buffer_size: 200_000
  learning_starts: 10_000
  gamma: 0.98
  action_noise: normal

BipedalWalker-v3: {<<: *box2d, steps: 1_000_000}

HalfCheetah-v5: &mujoco
  steps: 1_000_000
  learning_starts: 10_000
  action_noise: normal
  net_arch: [256, 256]

Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: {<<: *mujoco, steps: 2_000_000}
Swimmer-v5: {<<: *mujoco, gamma: 0.9999}

FetchReach-v4:
  steps: 20_000
  normalize: true
  learning_starts: 1000
  gamma: 0.95
  replay: hindsight
  action_noise: {kind: normal, sigma: 0.2}
  net_arch: [64, 64]
