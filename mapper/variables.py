"""The environment variables that bear on a plan. Imports nothing, for `rankpin exec`'s sake."""

# Each vendor's visibility variables, in the order in which its runtime applies them.
GPU_FILTERS = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": (
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ),
    "intel": ("ZE_AFFINITY_MASK",),
}

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")

PINNING = {"OMP_PLACES": "threads", "OMP_PROC_BIND": "spread"}
MVAPICH_AFFINITY = ("MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY")  # in version 2, and from 3
# A command with one of these gets its variables under Apptainer's prefixes too.
CONTAINER_WORDS = ("apptainer", "singularity", ".sif")

_ANY_PINNING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_CRAY_NICS = ("MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING", "MPICH_OFI_NUM_NICS")

# These speak of all the ranks of a node, so a plan for some of them must not set them.
NODE_WIDE = ("NCCL_IB_HCA", "MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING")

# A planned variable is left alone if the user has set any of these.
YIELDS_TO: dict[str, tuple[str, ...]] = {
    "OMP_NUM_THREADS": ("OMP_NUM_THREADS",),
    "OMP_PLACES": _ANY_PINNING,
    "OMP_PROC_BIND": _ANY_PINNING,
    **{name: (name, "OMP_NUM_THREADS") for name in BLAS_THREADS},
    **{name: (name,) for name in ("JAX_LOCAL_DEVICE_IDS", *MVAPICH_AFFINITY)},
    "UCX_NET_DEVICES": ("UCX_NET_DEVICES",),
    "NCCL_IB_HCA": ("NCCL_IB_HCA",),
    "FI_OPX_HFI_SELECT": ("FI_OPX_HFI_SELECT",),
    "MPICH_OFI_NIC_POLICY": (*_CRAY_NICS, "FI_CXI_DEVICE_NAME"),
    "MPICH_OFI_NIC_MAPPING": (*_CRAY_NICS, "FI_CXI_DEVICE_NAME"),
}

# Everything that a plan, or a rank's changes to its environment, can depend on.
INFLUENCES = sorted(
    {name for names in (*GPU_FILTERS.values(), *YIELDS_TO.values()) for name in names}
    | {"ZE_FLAT_DEVICE_HIERARCHY", "RANKPIN_TOPOLOGY_SOURCE", "RANKPIN_SITE_PATH"}
    | {"CUDA_MPS_PIPE_DIRECTORY"}
    | {"NCCL_CONF_FILE", "UCX_CONFIG_DIR", "HOME", "PATH", "LD_LIBRARY_PATH"}  # libraries' files
    | {"MPIBIND_RESTRICT", "MPIBIND_RESTRICT_TYPE", "MPIBIND_TOPOFILE"}
)
