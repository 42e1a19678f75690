#!/bin/bash
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0

# Inherited settings would shrink the step or hide GPUs, each on some version of Slurm.
unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_EXACT SLURM_HINT
unset SLURM_CPU_BIND SLURM_MEM_BIND SLURM_GPU_BIND SLURM_TRES_BIND SLURM_GPUS_PER_TASK

srun --export=ALL --kill-on-bad-exit=1 --cpu-bind=none \
    /srv/rankpin/bin/rankpin exec -- ./solver 'a b'
