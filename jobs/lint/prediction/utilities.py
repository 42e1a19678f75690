"""Commands that set a job up or report on it, and whose binding does not matter."""

import os

from rankpin.common.getopt import names

_UTILITIES = names(
    ". source module ml spack conda mamba micromamba uenv pip ulimit umask trap wait kill sleep"
    " cd pushd popd pwd ls cp mv rm rmdir mkdir mktemp ln touch chmod chown tar gzip gunzip zip"
    " unzip rsync scp find stat du df sync basename dirname realpath readlink"
    " echo cat tee head tail grep sed awk cut sort uniq wc bc jq diff xargs which type shopt alias"
    " date hostname uname whoami id ip getent nslookup env ldd lscpu free clear mail curl wget git"
    " make cmake cc CC ftn gcc g++ gfortran nvcc hipcc mpicc mpicxx mpif90"
    " scontrol squeue sinfo sacct sstat sbatch sbcast scancel seff nvidia-smi rocm-smi dcgmi"
    " deactivate true"
)


def is_utility(program: str) -> bool:
    return os.path.basename(program) in _UTILITIES
