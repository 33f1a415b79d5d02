# Every other entry is sac.yaml's.
LunarLanderContinuous-v3:
  steps: 500_000
  learning_rate: {start: 7.3e-4}
  learning_starts: 10_000
  tau: 0.01
  net_arch: [400, 300]

Hopper-v5:
  steps: 1_000_000
  learning_starts: 10_000
  top_quantiles_to_drop_per_net: 5

FetchReach-v4:
  steps: 20_000
  normalize: true
  learning_rate: 1e-3
  learning_starts: 1000
  gamma: 0.95
  replay: hindsight
  n_critics: 1
  net_arch: [64, 64]
