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

_PINNING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_CRAY_NICS = ("MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING", "MPICH_OFI_NUM_NICS")

# These speak of all the ranks of a node, so a plan for some of them must not set them.
NODE_WIDE = ("NCCL_IB_HCA", "MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING")

# A planned variable is left alone if the user has set any of these.
YIELDS_TO: dict[str, tuple[str, ...]] = {
    "OMP_NUM_THREADS": ("OMP_NUM_THREADS",),
    "OMP_PLACES": _PINNING,
    "OMP_PROC_BIND": _PINNING,
    **{name: (name, "OMP_NUM_THREADS") for name in BLAS_THREADS},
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
    | {"MPIBIND_RESTRICT", "MPIBIND_RESTRICT_TYPE", "MPIBIND_TOPOFILE"}
)
