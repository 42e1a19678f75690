"""Which configuration a shape gets: the tuner's winner if there is one, else the model's."""

import dataclasses
import functools
from collections.abc import Iterator

from rankpin.kernels.dtypes import DType
from rankpin.kernels.errors import NoKernel
from rankpin.kernels.fused_attention import cost
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.fused_attention.tilings import HOPPER, PORTABLE
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.tuning.store import TuningKey, stored_winner

_MAX_PACK = 64
_MAX_SPLIT_WAVES = 4  # bounds the partial results, whatever the shape


def ranked(shape: Shape, device: Device, force_portable: bool = False) -> list[Configuration]:
    """Every legal configuration, the quickest by the cost model first."""
    if device.capability < 80:
        raise NoKernel(f"no attention for the {device.name}: it needs an NVIDIA GPU from sm_80 on")
    seconds = {
        configuration: cost.seconds(shape, configuration, efficiency, device)
        for tiling, efficiency in _tilings(shape, device, force_portable).items()
        for configuration in _cuts(shape, tiling, device)
    }
    return sorted(seconds, key=seconds.__getitem__)


def _tilings(shape: Shape, device: Device, force_portable: bool) -> dict[Configuration, float]:
    on_hopper = device.is_hopper and not force_portable and shape.keys  # TMA needs some keys
    return (HOPPER if on_hopper else PORTABLE)[shape.dim]


def _cuts(shape: Shape, tiling: Configuration, device: Device) -> Iterator[Configuration]:
    """The tiling with each worthwhile packing of heads and splitting of keys."""
    whole_group = 1 << (shape.group - 1).bit_length()
    blocks = max(1, ceil_div(shape.keys, tiling.keys))
    for pack in sorted({1, min(whole_group, _MAX_PACK, tiling.rows)}):
        row_tiles = ceil_div(shape.queries * pack, tiling.rows)
        tiles = shape.batch * shape.kv_heads * ceil_div(shape.group, pack) * row_tiles
        filling = (waves * device.sms // tiles for waves in range(1, _MAX_SPLIT_WAVES + 1))
        wanted = {1, *(splits for splits in filling if splits)}
        for splits in sorted({ceil_div(blocks, ceil_div(blocks, splits)) for splits in wanted}):
            yield dataclasses.replace(tiling, pack=pack, splits=splits)


def tuning_key(shape: Shape, dtype: DType, device: Device, force_portable: bool) -> TuningKey:
    tiling = next(iter(_tilings(shape, device, force_portable)))
    return TuningKey.of(f"{shape} {dtype.name}", device, tiling.header)


@functools.lru_cache(maxsize=4096)
def choose(shape: Shape, dtype: DType, device: Device, force_portable: bool) -> Configuration:
    legal = ranked(shape, device, force_portable)
    key = tuning_key(shape, dtype, device, force_portable)
    return stored_winner(key, legal) or legal[0]
