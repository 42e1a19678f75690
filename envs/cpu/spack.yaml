# Nodes without GPUs.
spack:
  include:
  - ../parts/gcc.yaml
  - ../parts/ucx.yaml
  - ../parts/checkout.yaml
  - ../parts/base.yaml
  specs: [py-rankpin +mpi ~cuda]
  view: {default: {root: .spack-env/view}}
