"""One way to run an attention: its kernel, tile, GQA packing and split-KV."""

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
    def combine_lanes(self) -> int:
        """Threads that share the splits of one chunk of the output."""
        return 8 if self.splits > 8 else 1

    @property
    def _generation(self) -> int:
        return 80 if self.portable else 90

    def sources(self, dtype: DType, dim: int, negative_scale: bool = False) -> list[Source]:
        """The kernels to launch, in order. `negative_scale` is for a negative scale."""
        kernel = template(
            f"attention::Sm{self._generation}Attention",
            *(dtype.name, dim, self.pack, self.splits > 1, negative_scale),
            *(self.rows, self.keys, self.stages),
        )
        main = Source(f"attention_sm{self._generation}", self.header, kernel)
        if self.splits == 1:
            return [main]
        combine = template("attention::Combine", dtype.name, dim, self.combine_lanes)
        return [main, Source("attention_combine", "attention/combine.cuh", combine)]
