# gcc provides C and C++ to every package.
packages:
  c: {require: [gcc]}
  cxx: {require: [gcc]}
  gcc: {require: ["@8.4:14"]}  # CUDA 12.9 stops at gcc 14
