"""Slurm: job scripts, the queue, plans as launcher flags, and lint for existing scripts."""
