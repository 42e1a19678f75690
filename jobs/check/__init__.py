"""Proof of a binding, and what a job wastes: sampling each rank, wherever it runs."""
