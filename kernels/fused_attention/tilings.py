"""The tilings of each head dim, with the share of the tensor cores' rate that each reaches."""

from functools import partial

from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.runtime.device import Device

_hopper = Configuration
_portable = partial(Configuration, portable=True)

# The arguments are rows, keys and stages. Shares were measured on an H100 with long sequences.
_HOPPER = {
    64: {_hopper(192, 128, 6): 0.55, _hopper(128, 128, 6): 0.5, _hopper(64, 128, 8): 0.3},
    128: {_hopper(128, 128, 6): 0.7, _hopper(64, 128, 6): 0.45},
    256: {_hopper(128, 80, 4): 0.75, _hopper(64, 64, 6): 0.5},
}
_PORTABLE = {
    64: {_portable(128, 64, 3): 0.35, _portable(16, 64, 6): 0.1},
    128: {_portable(128, 32, 4): 0.35, _portable(16, 64, 4): 0.1},
    256: {_portable(64, 32, 4): 0.3, _portable(16, 32, 4): 0.1},
}


def tilings(dim: int, device: Device, force_portable: bool) -> dict[Configuration, float]:
    return (_HOPPER if device.is_hopper and not force_portable else _PORTABLE)[dim]
