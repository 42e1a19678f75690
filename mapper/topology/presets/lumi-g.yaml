format: 1
name: LUMI-G
source: LUMI user guide, October 2024 (github.com/Lumi-supercomputer/lumi-userguide)
unconfirmed: the NICs' names and L3s, taken from a node of the same design
cpu: AMD EPYC
numa: 4
l3: 8
cores: 64
smt: 2
reserved: 0-56:8
gpus: {vendor: amd, model: MI250X, l3: [6, 7, 2, 3, 0, 1, 4, 5]}
nics: {fabric: slingshot, names: [cxi0, cxi1, cxi2, cxi3], gpu: [1, 3, 5, 7]}
