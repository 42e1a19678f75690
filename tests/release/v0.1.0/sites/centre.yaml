# A centre's own site, with every key of a description.
source: The centre's user guide
unconfirmed: the NICs' names
cpu: AMD EPYC 9124
packages: 2
numa: 4
l3: 8
cores: 32
smt: 2
siblings: apart
reserved: 0,16
memory_gib: 512
hbm_gib: 64
gpus:
  vendor: nvidia
  model: H100
  numa: [1, 0, 3, 2]
  pci: ["0000:21:00.0", "0000:01:00.0", "0000:c1:00.0", "0000:81:00.0"]
nics: {fabric: infiniband, names: [mlx5_0, mlx5_1], gpu: [0, 2]}
