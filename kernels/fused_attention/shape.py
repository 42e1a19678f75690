"""The sizes and mask of one attention, and the work that they imply."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.rounding import ceil_div, round_up

MAX_LENGTH = 2**24  # times 64 packed heads, a row number still fits 32 bits
UNBOUNDED = 2 * MAX_LENGTH  # a side of a window that hides nothing

Window = tuple[int, int]  # keys seen before and after the diagonal; -1 is unbounded


@dataclass(frozen=True)
class Shape:
    """The diagonal of a mask ends in the last query and key: query i lies on i + keys - queries.

    With `sequences`, that many are packed into a batch of 1, whose lengths are their totals.
    """

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    causal: bool = False
    # Not in the repr, which names the problems of tuned winners that are older than these fields.
    window: Window | None = field(default=None, repr=False)
    sequences: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.kv_heads < 1 or self.heads % self.kv_heads:
            raise BadArgument(
                f"{self.heads} query heads cannot share {self.kv_heads} key heads evenly; "
                "make the first a multiple of the second"
            )

    @classmethod
    def of(
        cls,
        q: Sequence[int],
        k: Sequence[int],
        v: Sequence[int],
        causal: bool,
        window: Window | None = None,
        sequences: int | None = None,
    ) -> "Shape":
        """From the shapes of the three arrays."""
        given = f"q is {tuple(q)}, k is {tuple(k)} and v is {tuple(v)}"
        if not len(q) == len(k) == len(v) == 4:
            raise BadArgument(f"attention takes (batch, heads, length, dim) arrays, but {given}")
        if tuple(k) != tuple(v) or (q[0], q[3]) != (k[0], k[3]):
            raise BadArgument(
                f"k and v must have one shape, with the batch and head dim of q, but {given}"
            )
        return cls(q[0], q[1], k[1], q[2], k[2], q[3], bool(causal), window, sequences)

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

    def last_group(self, array: Any) -> Any:
        """The part of a query's or a key's array that belongs to the batch's last KV head."""
        return array[-1:, -(array.shape[1] // self.kv_heads) :]

    @property
    def rows(self) -> int:
        """Queries in all heads of the batch."""
        return self.batch * self.heads * self.queries

    @property
    def packed(self) -> bool:
        return self.sequences is not None

    @property
    def band(self) -> Window:
        """The window and the causal mask together, with `UNBOUNDED` for an open side."""
        left, right = (
            UNBOUNDED if side < 0 else min(side, UNBOUNDED) for side in self.window or (-1, -1)
        )
        return left, 0 if self.causal else right

    @property
    def is_masked(self) -> bool:
        return self.band != (UNBOUNDED, UNBOUNDED)

    @property
    def dq_sums_dim(self) -> int:
        """The head dim in whole panels, as the fused backward pass adds up dQ."""
        return round_up(self.dim, 64)

    @property
    def unpacked(self) -> "Shape":
        """Packed sequences as a batch of their mean lengths, which is all that the host knows."""
        if self.sequences is None:
            return self
        batch = max(1, self.sequences)
        queries, keys = ceil_div(self.queries, batch), ceil_div(self.keys, batch)
        return dataclasses.replace(self, batch=batch, queries=queries, keys=keys, sequences=None)

    @property
    def scores(self) -> int:
        """Unmasked query-key pairs in one head."""
        left, right = self.band
        return self._scores_up_to(right) - self._scores_up_to(-left - 1)

    def _scores_up_to(self, diagonal: int) -> int:
        def triangle(side: int) -> int:
            return max(side, 0) * (side + 1) // 2

        keys, queries = self.keys + diagonal, self.queries
        beyond_last_key = triangle(diagonal) - triangle(diagonal - queries)
        return triangle(keys) - triangle(keys - queries) - beyond_last_key

    @property
    def flops(self) -> int:
        """Of the forward pass's two GEMMs, over unmasked pairs only."""
        return 4 * self.batch * self.heads * self.scores * self.dim

    @property
    def backward_flops(self) -> int:
        """Of five GEMMs, as FlashAttention counts, though the unfused kernels run seven."""
        return self.flops * 5 // 2

    @property
    def elements(self) -> int:
        """In q, k, v and the output together. Their gradients are as many again."""
        return 2 * self.batch * self.dim * (self.heads * self.queries + self.kv_heads * self.keys)


class Problem(NamedTuple):
    """What the choice of a kernel depends on."""

    shape: Shape
    dtype: DType
    backward: bool = False
    negative_scale: bool = False
    deterministic: bool = False  # of the backward pass; the forward pass always is

    def __str__(self) -> str:
        """Names the problem in the tuning cache."""
        words = [str(self.shape), self.dtype.name]
        if self.shape.window:
            words.append(f"window {self.shape.window}")
        if self.shape.packed:
            words.append(f"{self.shape.sequences} sequences")
        if self.backward:
            words.append("backward")
        if self.deterministic:
            words.append("deterministic")
        return " ".join(words)
