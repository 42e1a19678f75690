"""The sizes of one attention, and the work that they imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.errors import BadArgument


@dataclass(frozen=True)
class Shape:
    """With `causal`, query i sees keys 0 to i + keys - queries: the last query sees them all."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    causal: bool = False

    def __post_init__(self) -> None:
        if self.kv_heads < 1 or self.heads % self.kv_heads:
            raise BadArgument(
                f"{self.heads} query heads cannot share {self.kv_heads} key heads evenly; "
                "make the first a multiple of the second"
            )

    @classmethod
    def of(cls, q: Sequence[int], k: Sequence[int], v: Sequence[int], causal: bool) -> "Shape":
        """From the shapes of the three arrays."""
        given = f"q is {tuple(q)}, k is {tuple(k)} and v is {tuple(v)}"
        if not len(q) == len(k) == len(v) == 4:
            raise BadArgument(f"attention takes (batch, heads, length, dim) arrays, but {given}")
        if tuple(k) != tuple(v) or (q[0], q[3]) != (k[0], k[3]):
            raise BadArgument(
                f"k and v must have one shape, with the batch and head dim of q, but {given}"
            )
        return cls(q[0], q[1], k[1], q[2], k[2], q[3], bool(causal))

    @property
    def q_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.heads, self.queries, self.dim

    @property
    def kv_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.kv_heads, self.keys, self.dim

    @property
    def group(self) -> int:
        """Query heads per KV head (GQA)."""
        return self.heads // self.kv_heads

    @property
    def rows(self) -> int:
        """Queries in all heads of the batch."""
        return self.batch * self.heads * self.queries

    @property
    def scores(self) -> int:
        """Unmasked query-key pairs in one head."""
        if not self.causal:
            return self.queries * self.keys
        rows = min(self.queries, self.keys)
        return rows * self.keys - rows * (rows - 1) // 2

    @property
    def flops(self) -> int:
        """Of the two products, over unmasked pairs only."""
        return 4 * self.batch * self.heads * self.scores * self.dim

    @property
    def elements(self) -> int:
        """In q, k, v and the output together."""
        return 2 * self.batch * self.dim * (self.heads * self.queries + self.kv_heads * self.keys)


class Problem(NamedTuple):
    """What the choice of a kernel depends on."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        """Names the problem in the tuning cache."""
        return f"{self.shape} {self.dtype.name}"
