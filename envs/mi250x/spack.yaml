# AMD MI250X nodes on Slingshot. rankpin places ranks on these GPUs, but has no kernels for them.
spack:
  include:
  - ../parts/gcc.yaml
  - ../parts/rocm.yaml
  - ../parts/slingshot.yaml
  - ../parts/checkout.yaml
  - ../parts/base.yaml
  specs: [py-rankpin +mpi ~cuda]
  packages:
    all: {variants: amdgpu_target=gfx90a}
  view: {default: {root: .spack-env/view}}
