# An env that has no entry has the defaults. The trees' settings are those of the paper.

Swimmer-v5:
  episodes: 1
  cp: 20
  leaf_size: 10
  ninits: 40
  kernel: poly

Hopper-v5:
  cp: 10
  leaf_size: 100
  ninits: 150
  kernel: poly

FetchReachDense-v4:
  cp: 10
  leaf_size: 100
  ninits: 30
  kernel: linear
