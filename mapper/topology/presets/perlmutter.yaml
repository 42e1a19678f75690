format: 1
name: Perlmutter GPU
source: docs.nersc.gov/systems/perlmutter/architecture; GPU order from WarpX's job script
unconfirmed: the L3 layout, reserved cores, the NICs' names and places, NERSC's own GPU recipe
cpu: AMD EPYC 7763
numa: 4
l3: 8
cores: 64
smt: 2
gpus: {vendor: nvidia, model: A100, numa: [3, 2, 1, 0]}
nics: {fabric: slingshot, numa: [0, 1, 2, 3]}
