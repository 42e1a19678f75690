format: 1
name: Aurora
source: ALCF user guides, August 2026 (github.com/argonne-lcf/user-guides)
unconfirmed: the NICs' names, and which GPU each is nearest to
cpu: Intel Xeon CPU Max
packages: 2
l3: 2
cores: 104
smt: 2
reserved: 0,52
hbm_gib: 128
gpus: {vendor: intel, model: Data Center GPU Max, tiles: 2, package: [0, 0, 0, 1, 1, 1]}
nics: {fabric: slingshot, package: [0, 0, 0, 0, 1, 1, 1, 1]}
