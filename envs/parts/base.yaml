# What every environment shares.
concretizer:
  unify: true
  compiler_mixing: false
packages:
  python: {require: ["@3.12"]}
  hwloc: {require: ["@2.13"]}
  mpi: {require: [openmpi]}
  openmpi: {require: ["@5", ~fortran, schedulers=slurm]}
  # Without these, NumPy gets a one-threaded OpenBLAS, or MKL where there is no Fortran compiler.
  blas: {require: [openblas]}
  lapack: {require: [openblas]}
  openblas: {require: [~fortran threads=pthreads]}
  # 3.11 needs libraqm, and with it HarfBuzz, Cairo, GLib and X's fonts: some forty more builds.
  py-matplotlib: {require: ["@:3.10"]}
view:
  default:
    root: .spack-env/view  # relative to this file, so each environment repeats it to get its own
    # Only the site's own srun, sbatch, munge, ssh and kinit are set up to reach its daemons.
    exclude: [slurm, munge, openssh, krb5]
