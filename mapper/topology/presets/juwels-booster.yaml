format: 1
name: JUWELS Booster
source: apps.fz-juelich.de/jsc/hps/juwels/booster-overview.html; GPU affinity from co-design.pop-coe.eu
unconfirmed: the L3 layout and reserved cores, which the centre's page does not give
cpu: AMD EPYC 7402
packages: 2
numa: 8
l3: 16
cores: 48
smt: 2
gpus: {vendor: nvidia, model: A100, numa: [3, 1, 7, 5]}
nics: {fabric: infiniband, names: [mlx5_0, mlx5_1, mlx5_2, mlx5_3], gpu: [0, 1, 2, 3]}
