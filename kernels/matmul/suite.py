"""The GEMMs of `rankpin bench --suite gemm`, by group."""

from rankpin.kernels.matmul.trial import GemmCase

_SIDES = (4096, 8192)

SUITE: dict[str, tuple[GemmCase, ...]] = {
    "regular": (
        *(GemmCase(side, side, side) for side in (1024, 2048, *_SIDES, 16384)),
        GemmCase(4096, 14336, 4096),
        GemmCase(4096, 4096, 14336),
        GemmCase(8192, 6144, 4096),
        GemmCase(16, 8192, 8192),
        GemmCase(128, 8192, 8192),
        GemmCase(256, 256, 65536),
        GemmCase(5000, 3000, 7000),
    ),
    "odd": (GemmCase(4095, 4097, 4099),),
    "other types": tuple(
        GemmCase(side, side, side, dtype)
        for dtype in ("fp16", "fp8", "tf32", "fp64")
        for side in _SIDES
    ),
    "portable": (GemmCase(8192, 8192, 8192, portable=True),),
}
