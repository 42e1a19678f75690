#!/bin/sh
# The fastest ranks, placement and neighbour skin for a LAMMPS run, and then its job.
# Arguments go to the search, as in: ./search.sh --submit -N 2 -p cpu --budget 30m
# With the OPENMP package, drop --threads-per-rank and give lmp -suffix omp -package omp '{threads}'.
set -e
rankpin search --out results/lammps --threads-per-rank 1 "$@" \
    --input in.melt="$(dirname "$0")/in.melt" \
    --pattern '([\d.]+) timesteps/s' --unit steps/s --better higher --require 'Total wall time' \
    --vary skin=0.3 --vary skin=0.6 \
    -- lmp -in in.melt -var skin '{skin}'
rankpin script --from results/lammps >lammps-job.sh
