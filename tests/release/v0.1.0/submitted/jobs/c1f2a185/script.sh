#!/bin/bash
#SBATCH --job-name=solver-c1f2a185
#SBATCH --time=21
#SBATCH --nodes=1
#SBATCH --output=/srv/work/submitted/logs/%j.out
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append

exec /srv/rankpin/bin/python -P -m rankpin.cli sweep /srv/work/submitted --task "c1f2a185/0"
