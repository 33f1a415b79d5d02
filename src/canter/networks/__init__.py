"""Networks as static descriptions, applied to a flat dict of named arrays.

They are written against the array API: NumPy runs them to act, and JAX to learn.
"""
