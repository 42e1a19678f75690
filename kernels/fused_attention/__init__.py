"""Attention that never stores the score matrix: on tensor cores, and in NumPy for CPU sweeps."""
