format: 1
name: DGX H100
source: third-party copies of NVIDIA's HPL-MxP scripts
unconfirmed: all of it, on any NVIDIA page; the NICs' names come from one script
cpu: Intel Xeon
packages: 2
l3: 2
cores: 112
smt: 2
gpus: {vendor: nvidia, model: H100, numa: [0, 0, 0, 0, 1, 1, 1, 1]}
nics:
  fabric: infiniband
  names: [mlx5_0, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_9, mlx5_10, mlx5_11]
  gpu: [0, 1, 2, 3, 4, 5, 6, 7]
