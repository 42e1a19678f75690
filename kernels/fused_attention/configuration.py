"""One way to run an attention: which kernel, cut how."""

from dataclasses import dataclass

from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.dtypes import DType


@dataclass(frozen=True)
class Configuration:
    rows: int  # of queries in a tile
    keys: int  # in a block
    stages: int  # blocks of keys or of values in shared memory
    portable: bool = False
    pack: int = 1  # heads in a tile
    splits: int = 1  # of the keys

    def __str__(self) -> str:
        words = [f"{self.rows}x{self.keys}", f"{self.stages} stages"]
        words += [f"{self.pack} heads packed"] * (self.pack > 1)
        return ", ".join(words + [f"{self.splits} splits"] * (self.splits > 1))

    @property
    def header(self) -> str:
        return f"attention/sm{self._generation}_attention.cuh"

    @property
    def merge_ways(self) -> int:
        """Threads that share the splits of one piece of the output."""
        return 8 if self.splits > 8 else 1

    @property
    def _generation(self) -> int:
        return 80 if self.portable else 90

    def sources(self, dtype: DType, dim: int, negated: bool = False) -> list[Source]:
        """The kernels to launch, in order. `negated` is for a negative scale."""
        kernel = template(
            f"attention::Sm{self._generation}Attention",
            *(dtype.name, dim, self.pack, self.splits > 1, negated),
            *(self.rows, self.keys, self.stages),
        )
        main = Source(f"attention_sm{self._generation}", self.header, kernel)
        if self.splits == 1:
            return [main]
        merge = template("attention::Merge", dtype.name, dim, self.merge_ways)
        return [main, Source("attention_merge", "attention/merge.cuh", merge)]
