"""The tilings of each head dim, with the share of the tensor cores' rate that each reaches."""

from functools import partial

from rankpin.kernels.fused_attention.configuration import Configuration

_hopper = Configuration
_portable = partial(Configuration, portable=True)

# The arguments are rows, keys and stages. Shares are for long sequences on an H100.
HOPPER = {
    64: {
        _hopper(256, 64, 8): 0.62,
        _hopper(192, 128, 6): 0.63,
        _hopper(128, 128, 6): 0.55,
        _hopper(64, 128, 8): 0.39,
    },
    128: {_hopper(192, 64, 8): 0.77, _hopper(128, 128, 4): 0.73, _hopper(64, 128, 4): 0.48},
    256: {_hopper(128, 64, 5): 0.78, _hopper(64, 64, 4): 0.55},
}

# Each fits the 99 KB of shared memory that the smallest GPUs allow a block. These shares are rough.
PORTABLE = {
    64: {_portable(128, 64, 2): 0.35, _portable(64, 64, 3): 0.3, _portable(16, 64, 6): 0.1},
    128: {_portable(128, 48, 2): 0.39, _portable(64, 64, 3): 0.33, _portable(16, 64, 4): 0.1},
    256: {_portable(64, 64, 2): 0.33, _portable(16, 32, 4): 0.1},
}
