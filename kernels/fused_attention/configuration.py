"""One way to run an attention: which kernel, cut how."""

from dataclasses import dataclass

from rankpin.kernels.dtypes import DType
from rankpin.kernels.runtime.compiler import Source, template


@dataclass(frozen=True)
class Configuration:
    rows: int  # of queries in a tile
    keys: int  # in a block
    stages: int  # blocks of keys or of values in shared memory
    portable: bool = False
    cluster: int = 1  # Hopper: blocks that share their keys
    queries_in_registers: bool = False  # Hopper
    pack: int = 1  # heads in a tile
    splits: int = 1  # of the keys
    warps: int = 4

    @property
    def header(self) -> str:
        return f"attention/{'sm80' if self.portable else 'sm90'}_attention.cuh"

    def sources(self, dtype: DType, dim: int, negated: bool = False) -> list[Source]:
        """The kernels to launch, in order. `negated` is for a negative scale."""
        common = dtype.name, dim, self.pack, self.splits > 1, negated
        tiling = self.rows, self.keys, self.stages
        if self.portable:
            kernel = template("attention::Sm80Attention", *common, *tiling, self.warps)
            main = Source("attention_sm80", self.header, kernel)
        else:
            options = self.cluster, self.queries_in_registers
            kernel = template("attention::Sm90Attention", *common, *tiling, *options)
            main = Source("attention_sm90", self.header, kernel)
        if self.splits == 1:
            return [main]
        merge = template("attention::Merge", dtype.name, dim)
        return [main, Source("attention_merge", "attention/merge.cuh", merge)]
