# Every other entry is sac.yaml's.
Hopper-v5:
  steps: 1_000_000
  learning_starts: 10_000
  top_quantiles_to_drop_per_net: 5
