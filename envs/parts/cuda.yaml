# NVIDIA GPUs: hwloc names them, and MPI takes device pointers.
packages:
  hwloc: {require: [+cuda +nvml]}
  openmpi: {require: [+cuda]}
  libfabric: {require: [+cuda]}
