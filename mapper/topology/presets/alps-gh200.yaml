format: 1
name: Alps GH200
source: CSCS documentation, August 2026 (github.com/eth-cscs/cscs-docs)
unconfirmed: the NICs' names, and that each module has one
cpu: NVIDIA Grace
packages: 4
l3: 4
cores: 288
gpus: {vendor: nvidia, model: GH200, numa: [0, 1, 2, 3]}
nics: {fabric: slingshot, gpu: [0, 1, 2, 3]}
