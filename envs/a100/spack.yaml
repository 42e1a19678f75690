# NVIDIA A100 nodes.
spack:
  include:
  - ../parts/gcc.yaml
  - ../parts/cuda.yaml
  - ../parts/ucx.yaml
  - ../parts/checkout.yaml
  - ../parts/base.yaml
  specs: [py-rankpin +mpi +cuda cuda_arch=80, cuda@12.9.1]
  packages:
    all: {variants: cuda_arch=80}
  view: {default: {root: .spack-env/view}}
