# rankpin for NVIDIA H100 and H200 nodes on InfiniBand: `spack env activate . && spack install`.
# envs/ holds environments for other nodes, and `rankpin env init` writes one for yours.
spack:
  include:
  - envs/parts/cuda.yaml
  - envs/parts/ucx.yaml
  - envs/parts/checkout.yaml
  - envs/parts/base.yaml
  specs:
  - py-rankpin +mpi +cuda cuda_arch=90
  - cuda@12.9.1
  - hwloc +cuda +nvml
  - openmpi +cuda schedulers=slurm
  - python
  - py-cupy
  - py-mpi4py
  - py-pyyaml
  - py-pytest
  - py-hypothesis
  packages:
    c: {require: [gcc]}
    cxx: {require: [gcc]}
    gcc: {require: ["@8.4:14"]}  # CUDA 12.9 stops at gcc 14; spack.lock records the one chosen
    all: {variants: cuda_arch=90}
  view: {default: {root: .spack-env/view}}
