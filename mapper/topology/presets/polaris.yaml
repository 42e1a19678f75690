format: 1
name: Polaris
source: ALCF user guides, August 2026 (github.com/argonne-lcf/user-guides)
unconfirmed: the L3 layout, and the NICs' names (the guide says both mlx5 and Slingshot 11)
cpu: AMD EPYC 7543P
numa: 4
l3: 8
cores: 32
smt: 2
gpus: {vendor: nvidia, model: A100, numa: [3, 2, 1, 0]}
nics: {fabric: slingshot, gpu: [3, 1]}
