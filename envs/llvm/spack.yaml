# NVIDIA H100 and H200 nodes, with Clang in place of gcc.
spack:
  include:
  - ../parts/cuda.yaml
  - ../parts/ucx.yaml
  - ../parts/checkout.yaml
  - ../parts/base.yaml
  specs: [py-rankpin +mpi +cuda cuda_arch=90, cuda@12.9.1]
  packages:
    c: {require: [llvm]}
    cxx: {require: [llvm]}
    llvm: {require: ["@12:19"]}  # CUDA 12.9 stops at Clang 19
    all: {variants: cuda_arch=90}
  view: {default: {root: .spack-env/view}}
