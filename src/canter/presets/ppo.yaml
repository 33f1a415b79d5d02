# `vectors` and `images` serve every env that has no entry of its own.
vectors:
  steps: 500_000
  n_envs: 8
  normalize: true
  n_steps: 256
  batch_size: 128
  learning_rate: {start: 1e-3}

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
  activation_fn: relu

# RL Zoo's settings.
CartPole-v1:
  steps: 100_000
  n_envs: 8
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: {start: 1e-3}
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
  steps: 500_000
  n_envs: 16
  normalize: true
  n_steps: 256
  batch_size: 128
  n_epochs: 4
  gae_lambda: 0.94

MountainCar-v0:
  steps: 1_000_000
  n_envs: 16
  normalize: true
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98

MountainCarContinuous-v0:
  steps: 300_000
  n_envs: 16
  normalize: true
  n_steps: 256
  batch_size: 128
  gamma: 0.999
  gae_lambda: 0.98

LunarLander-v3: &lander
  steps: 1_000_000
  n_envs: 16
  normalize: true
  n_steps: 256
  batch_size: 128
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
  learning_rate: {start: 1e-3}

LunarLanderContinuous-v3: *lander
