"""Running what a folder lacks, here or through Slurm, so that any interruption can be resumed."""
