format: 1
name: DGX A100
source: third-party copies of the dgx-a100 preset in NVIDIA's HPC-Benchmarks
unconfirmed: all of it, on any NVIDIA page; the L3 layout; the NICs are mlx5_0 to 7 if slot 5 is empty
cpu: AMD EPYC
packages: 2
numa: 8
l3: 32
cores: 128
smt: 2
gpus: {vendor: nvidia, model: A100, numa: [3, 3, 1, 1, 7, 7, 5, 5]}
nics:
  fabric: infiniband
  names: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_6, mlx5_7, mlx5_8, mlx5_9]
  gpu: [0, 1, 2, 3, 4, 5, 6, 7]
