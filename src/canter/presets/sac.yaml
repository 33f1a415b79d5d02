# `vectors` and `images` serve every env that has no entry of its own.
vectors:
  steps: 100_000
  normalize: {observations: true, rewards: false}
  learning_starts: 1000

images:
  steps: 100_000
  buffer_size: 50_000
  learning_starts: 1000

Pendulum-v1:
  steps: 20_000
  learning_rate: 1e-3
  net_arch: [64, 64]
  batch_size: 128
  gamma: 0.98
