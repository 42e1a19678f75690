"""The element types, under the names that users, Python and the CUDA sources all share."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    size: int  # bytes
    numpy: str  # also PyTorch's name
    dlpack_code: int
    tensor_map_code: int  # the driver's CUtensorMapDataType

    def __reduce__(self) -> str:
        """Pickle by name, since types are compared by identity."""
        return self.name.upper()


BF16 = DType("bf16", 2, "bfloat16", 4, 9)
FP16 = DType("fp16", 2, "float16", 2, 6)
FP8 = DType("fp8", 1, "float8_e4m3fn", 10, 0)
FP32 = DType("fp32", 4, "float32", 2, 7)
FP64 = DType("fp64", 8, "float64", 2, 8)
INT32 = DType("int32", 4, "int32", 0, 3)  # for offsets, not for arithmetic
# fp32 in memory, which TMA rounds to ten bits of mantissa as it loads.
TF32 = DType("tf32", 4, "float32", 2, 11)

STORED = (BF16, FP16, FP8, FP32, FP64)
DTYPES = {dtype.name: dtype for dtype in (*STORED, TF32)}
