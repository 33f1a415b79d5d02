# An env that has no entry has the defaults.

Swimmer-v5:
  episodes: 1
  n_delta: 4
  n_top: 2
  learning_rate: 0.05
  delta_std: 0.1
