# Intel GPUs: hwloc names them.
packages:
  hwloc: {require: [+level_zero]}
