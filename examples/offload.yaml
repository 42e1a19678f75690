# From which size does the GPU pay, transfers included? Needs a GPU.
#
#   rankpin sweep examples/offload.yaml --out results/offload
#   rankpin model results/offload

name: offload
repeats: 3
samples: 3
sample_time: 10ms
workloads:
  - kind: gemm
    device: [cpu, gpu]
    dtype: fp32
    shape: &cubes [32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096]
  - {kind: fed-gemm, dtype: fp32, shape: *cubes}
