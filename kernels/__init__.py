"""GPU kernels. `gemm` and `attention` are the public interface; the rest may change."""

from rankpin.kernels.matmul.api import gemm

__all__ = ["gemm"]
