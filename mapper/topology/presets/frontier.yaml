format: 1
name: Frontier
source: Frontier user guide, July 2026 (github.com/olcf/olcf-user-docs)
unconfirmed: the NICs' names and L3s, taken from a node of the same design
cpu: AMD EPYC
numa: 4
l3: 8
cores: 64
smt: 2
reserved: 0-56:8  # the default, -S 8
gpus:
  vendor: amd
  model: MI250X
  l3: [6, 7, 2, 3, 0, 1, 4, 5]
  pci: ["0000:c1:00.0", "0000:c6:00.0", "0000:c9:00.0", "0000:ce:00.0",
        "0000:d1:00.0", "0000:d6:00.0", "0000:d9:00.0", "0000:de:00.0"]
nics: {fabric: slingshot, names: [cxi0, cxi1, cxi2, cxi3], gpu: [1, 3, 5, 7]}
