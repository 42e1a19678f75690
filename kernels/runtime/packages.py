"""The optional GPU packages, imported on first use so that everything else works without them."""

import importlib
from typing import Any

from rankpin.common.errors import RankpinError


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        try:
            value = getattr(importlib.import_module(self._module), name)
        except ImportError as error:
            raise RankpinError(
                f"GPU kernels need {self._module}, which could not be imported; install rankpin "
                "with its cuda12 or cuda13 extra, to match the CUDA version that nvidia-smi shows"
            ) from error
        setattr(self, name, value)
        return value


cupy: Any = _OnFirstUse("cupy")
driver: Any = _OnFirstUse("cuda.bindings.driver")
nvrtc: Any = _OnFirstUse("cuda.bindings.nvrtc")
ml_dtypes: Any = _OnFirstUse("ml_dtypes")
