# NVIDIA GH200 nodes on Slingshot. Solve it on one of them, or on another Grace CPU.
spack:
  include:
  - ../parts/gcc.yaml
  - ../parts/cuda.yaml
  - ../parts/slingshot.yaml
  - ../parts/checkout.yaml
  - ../parts/base.yaml
  specs: [py-rankpin +mpi +cuda cuda_arch=90 target=neoverse_v2, cuda@12.9.1]
  packages:
    all: {variants: cuda_arch=90, target: [neoverse_v2]}
  view: {default: {root: .spack-env/view}}
