# An env that has no entry has the defaults.

Swimmer-v5:
  episodes: 1
