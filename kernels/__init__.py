"""GPU kernels. `__all__` and `pytorch` are the public interface; the rest may change."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankpin.kernels.fused_attention.api import attention, attention_backward
    from rankpin.kernels.matmul.api import gemm
else:
    # On first use: a sweep's ranks come through here before they set NumPy's thread count.
    def __getattr__(name: str) -> object:
        folders = {
            "attention": "fused_attention",
            "attention_backward": "fused_attention",
            "gemm": "matmul",
        }
        if name not in folders:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{folders[name]}.api")
        return globals().setdefault(name, getattr(module, name))


__all__ = ["attention", "attention_backward", "gemm"]
