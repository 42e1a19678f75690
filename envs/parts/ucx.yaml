# InfiniBand and RoCE: MPI goes through UCX, which by default has no transport for them.
packages:
  openmpi: {require: [fabrics=ucx]}
  ucx: {require: [+cma +verbs +rc +dc +ud +mlx5_dv +rdmacm]}
