# `vectors`, `images` and `atari` serve every env that has no entry of its own.
vectors:
  steps: 1_000_000
  n_envs: 8
  normalize: true
  learning_rate: {start: 7e-4}

images:
  steps: 1_000_000
  n_envs: 16
  normalize: true
  ent_coef: 0.01
  vf_coef: 0.25

atari:
  steps: 10_000_000
  n_envs: 16
  ent_coef: 0.01
  vf_coef: 0.25

CartPole-v1:
  steps: 500_000
  n_envs: 8

Acrobot-v1:
  steps: 500_000
  n_envs: 16
  normalize: true

MountainCar-v0:
  steps: 1_000_000
  n_envs: 16
  normalize: true

MountainCarContinuous-v0:
  steps: 100_000
  n_envs: 4
  normalize: true
  n_steps: 100
  use_sde: true
  sde_sample_freq: 16
  ortho_init: false

LunarLanderContinuous-v3: &smooth
  steps: 5_000_000
  n_envs: 4
  normalize: true
  n_steps: 8
  gae_lambda: 0.9
  vf_coef: 0.4
  learning_rate: {start: 7e-4}
  use_sde: true
  log_std_init: -2
  ortho_init: false

LunarLander-v3:
  steps: 200_000
  n_envs: 8
  gamma: 0.995
  learning_rate: {start: 8.3e-4}
  ent_coef: 1e-5

Pendulum-v1:
  <<: *smooth
  steps: 1_000_000
  n_envs: 8
  gamma: 0.9
  log_std_init: -2.69

BipedalWalker-v3:
  <<: *smooth
  n_envs: 16
  learning_rate: {start: 9.6e-4}

HalfCheetah-v5: &mujoco
  steps: 1_000_000
  normalize: true

Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: {<<: *mujoco, steps: 2_000_000}
Swimmer-v5: {<<: *mujoco, gamma: 0.9999}
