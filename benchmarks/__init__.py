"""Benchmarks beside Stable-Baselines3, SBX, Gymnasium and EnvPool. See docs/benchmarks.md."""
