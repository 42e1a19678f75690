# A first look: one rank and two, bound and unbound, on this machine.
#
#   rankpin sweep examples/first.yaml --out results/first

name: first
ranks_per_node: [1, 2]
placement: [auto, none]
repeats: 3
samples: 3
workloads:
  # With a GPU, rankpin's own bf16 kernel at 4096³. Without, OpenBLAS in fp32 at 1024³.
  - {kind: gemm, device: auto}
  - {kind: bandwidth, size: 128MiB}
