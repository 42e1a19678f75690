#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
srun --cpu-bind=map_cpu:1,1,2,3 ./app
srun --cpu-bind="$(./choose-masks)" ./app
