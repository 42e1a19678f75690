# AMD GPUs: hwloc names them, and MPI takes device pointers.
packages:
  hwloc: {require: [+rocm]}
  openmpi: {require: [+rocm]}
  ucx: {require: [+rocm]}
  libfabric: {require: [+rocm]}
