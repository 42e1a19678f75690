# A placement study: what is binding worth on this kind of node, and for which work?
#
#   rankpin sweep examples/placement.yaml --out results/placement [--submit]
#   rankpin report results/placement --html placement.html

name: placement
ranks_per_node: [2]            # as your application runs: usually one rank for each GPU
placement:
  - auto
  - none
  - mpibind
  - remote                     # deliberately far from the GPU and the memory
  - interleaved: {memory: interleave}
repeats: 5
workloads:
  - {kind: gemm}               # on a GPU, the control: it should hardly feel binding
  - {kind: bandwidth, size: 512MiB}
  - {kind: pingpong, size: [8, 1MiB]}
  - {kind: allreduce, size: 64KiB}
  # With `device: auto`, these are left out where there is no GPU.
  - {kind: copy, device: auto, direction: [to-gpu, from-gpu]}
  - {kind: fed-gemm, device: auto}
  - {kind: launch, device: auto, mode: [plain, graph]}

slurm:                         # used with --submit
  time: 30:00
  # account: my-project
  # partition: gpu
  # gpus_per_node: 4
