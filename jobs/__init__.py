"""Launchers, Slurm scripts, sweeps, results and reports."""
