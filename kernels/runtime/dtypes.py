"""The element types, under the names that users, Python and the CUDA sources all share."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    size: int  # bytes
    numpy: str  # also PyTorch's name
    dlpack_code: int
    tensor_map: str  # the end of the driver's CU_TENSOR_MAP_DATA_TYPE_ name

    def __reduce__(self) -> str:
        """Pickle by name, since types are compared by identity."""
        return self.name.upper()


BF16 = DType("bf16", 2, "bfloat16", 4, "BFLOAT16")
FP16 = DType("fp16", 2, "float16", 2, "FLOAT16")
FP8 = DType("fp8", 1, "float8_e4m3fn", 10, "UINT8")
FP32 = DType("fp32", 4, "float32", 2, "FLOAT32")
FP64 = DType("fp64", 8, "float64", 2, "FLOAT64")
# fp32 in memory, which TMA rounds to ten bits of mantissa as it loads.
TF32 = DType("tf32", 4, "float32", 2, "TFLOAT32")

STORED = (BF16, FP16, FP8, FP32, FP64)
DTYPES = {dtype.name: dtype for dtype in (*STORED, TF32)}
