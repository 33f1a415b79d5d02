# `vectors`, `images` and `atari` serve every env that has no entry of its own.
vectors: &vectors
  steps: 500_000
  n_envs: 16
  normalize: true
  n_steps: 64
  batch_size: 128
  n_epochs: 8
  gae_lambda: 0.9
  learning_rate: {start: 1e-3}
  log_std_init: -0.5

images:
  steps: 1_000_000
  n_envs: 8
  normalize: true
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: {start: 2.5e-4}
  clip_range: 0.1
  ent_coef: 0.01

atari:
  steps: 10_000_000
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: {start: 2.5e-4}
  clip_range: {start: 0.1}
  ent_coef: 0.01

CartPole-v1:
  steps: 100_000
  n_envs: 8
  normalize: {observations: true, rewards: false}
  n_steps: 32
  batch_size: 256
  gae_lambda: 0.9
  learning_rate: {start: 5e-3}
  clip_range: {start: 0.2}

Pendulum-v1:
  steps: 300_000
  n_envs: 8
  normalize: true
  n_steps: 256
  batch_size: 128
  gamma: 0.97
  learning_rate: {start: 1e-3}

Acrobot-v1:
  steps: 1_000_000
  n_envs: 16
  normalize: true
  n_steps: 64
  batch_size: 256
  n_epochs: 6
  ent_coef: 0.005
  learning_rate: {start: 1.5e-3}

MountainCar-v0:
  steps: 1_000_000
  n_envs: 16
  normalize: true
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98

MountainCarContinuous-v0:
  steps: 100_000
  n_envs: 32
  normalize: true
  n_steps: 128
  batch_size: 256
  n_epochs: 8
  gamma: 0.997
  gae_lambda: 0.995
  learning_rate: {start: 1.5e-3}
  use_sde: true
  sde_sample_freq: 32
  log_std_init: -0.5
  ortho_init: false

LunarLander-v3:
  <<: *vectors
  gamma: 0.997
  gae_lambda: 0.97
  ent_coef: 0.005
  learning_rate: {start: 2e-3}

LunarLanderContinuous-v3:
  steps: 1_000_000
  n_envs: 16
  n_steps: 1024
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01

BipedalWalker-v3:
  steps: 5_000_000
  n_envs: 32
  normalize: true
  gamma: 0.999
  clip_range: 0.18

CarRacing-v3:
  steps: 4_000_000
  n_envs: 8
  normalize: true
  n_steps: 512
  batch_size: 128
  learning_rate: {start: 1e-4}
  use_sde: true
  sde_sample_freq: 4
  log_std_init: -2
  ortho_init: false
  net_arch: [256]
  activation_fn: relu

Hopper-v5:
  steps: 1_000_000
  n_envs: 32
  normalize: true
  n_steps: 64
  learning_rate: {start: 3e-4}
  log_std_init: -0.5

HalfCheetah-v5:
  <<: *vectors
  steps: 1_000_000
  batch_size: 256
  gamma: 0.97
  log_std_init: -1

Walker2d-v5:
  steps: 1_000_000
  normalize: true
  n_steps: 512
  batch_size: 32
  n_epochs: 20
  learning_rate: 5.05041e-5
  clip_range: 0.1
  ent_coef: 0.000585045
  vf_coef: 0.871923
  max_grad_norm: 1

Ant-v5:
  steps: 1_000_000
  normalize: true

Humanoid-v5:
  steps: 10_000_000
  normalize: true
  n_steps: 512
  batch_size: 256
  n_epochs: 5
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 3.56987e-5
  clip_range: 0.3
  ent_coef: 0.00238306
  vf_coef: 0.431892
  max_grad_norm: 2
  net_arch: [256, 256]
  activation_fn: relu
  ortho_init: false
  log_std_init: -2

Swimmer-v5:
  steps: 1_000_000
  n_envs: 4
  normalize: true
  n_steps: 1024
  batch_size: 256
  gamma: 0.9999
  gae_lambda: 0.98
  learning_rate: 6e-4
