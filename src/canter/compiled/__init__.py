"""Envs written in JAX, which are compiled into the training program."""
