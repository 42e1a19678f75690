"""Which CPUs and GPUs Slurm gives a job, a step and each task, on a node that is empty."""
