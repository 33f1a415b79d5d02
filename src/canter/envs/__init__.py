"""Building and vectorising Gymnasium envs. Nothing here imports JAX, so workers stay light."""
