#!/bin/sh
# The fastest ranks, threads and pair-list interval for a GROMACS run, and then its job.
# Arguments go to the search, as in: ./search.sh --submit -p gpu --gpus-per-node 4 --budget 30m
set -e
if [ ! -e topol.tpr ]; then # a box of water; put your own topol.tpr here instead
    printf '#include "%s"\n' oplsaa.ff/forcefield.itp oplsaa.ff/spce.itp >topol.top
    printf '[ system ]\nWater\n[ molecules ]\n' >>topol.top
    gmx_mpi -nobackup solvate -cs spc216.gro -box 3.724 -p topol.top -o water.gro
    gmx_mpi -nobackup grompp -f "$(dirname "$0")/water.mdp" -c water.gro -p topol.top
fi
# Each run has a directory of its own, so mdrun leaves no #md.log.1# beside the input.
rankpin search --out results/gromacs "$@" --input topol.tpr \
    --pattern 'Performance:\s+(\S+)' --unit ns/day --better higher \
    --vary nstlist=20 --vary nstlist=80 \
    -- gmx_mpi mdrun -ntomp '{threads}' -nstlist '{nstlist}' -resethway -notunepme -noconfout
rankpin script --from results/gromacs >gromacs-job.sh
