"""What the ranks of a sweep run: self-checking workloads for the CPU, the GPU and MPI."""
