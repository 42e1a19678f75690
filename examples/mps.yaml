# What does MPS gain where four ranks share one GPU? Needs an NVIDIA GPU.
#
#   rankpin sweep examples/mps.yaml --out results/mps
#   rankpin report results/mps

name: mps
ranks_per_node: 4
repeats: 3
samples: 3
placement:  # on a node with one GPU, [auto, mps] is the same
  - time-sliced: {gpus: 0}
  - through-mps: {gpus: 0, mps: true}
workloads:
  - {kind: launch, mode: [plain, graph]}
  - {kind: gemm, device: gpu, dtype: bf16, shape: [512, 4096]}
