#!/bin/sh
# How many ranks should share a GPU, and should they go through MPS?
# Arguments go to the search, as in: sh search.sh --ranks-per-node 1,4,8 --budget 1m
set -e
[ -e ensemble ] || nvcc -O2 -arch=native -ccbin mpicxx -o ensemble "$(dirname "$0")/ensemble.cu"
# The program has one thread, so neither the count nor the pinning of threads is worth a run.
rankpin search --out results/ensemble --threads-per-rank 1 --pin-threads no "$@" \
    --pattern '(\S+) members/s' --unit members/s --better higher -- ./ensemble
