#!/bin/bash
#SBATCH --job-name=solver
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --threads-per-core=1

# Inherited settings would shrink the step or hide GPUs, each on some version of Slurm.
unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_EXACT SLURM_HINT
unset SLURM_CPU_BIND SLURM_MEM_BIND SLURM_GPU_BIND SLURM_TRES_BIND SLURM_GPUS_PER_TASK

srun --export=ALL --kill-on-bad-exit=1 --cpus-per-task=1 --cpu-bind=cores \
    /srv/rankpin/bin/rankpin exec --cores-per-rank 1 --threads-per-rank 1 --smt 1 --gpus-per-rank 0 --order cpu --equal --memory none --strict -- ./solver 'a b'
