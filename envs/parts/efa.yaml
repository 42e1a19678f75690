# AWS EFA: MPI goes through libfabric, since UCX has no transport for it.
packages:
  openmpi: {require: [fabrics=ofi]}
  libfabric: {require: ["fabrics=efa,shm,tcp"]}
