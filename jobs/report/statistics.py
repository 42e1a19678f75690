"""Telling differences from noise, when there are few repeats and many things to compare.

Differences are of logarithms, so they are ratios of speeds. Each gets Student's t interval, with
two changes. Its variance leans on the others', as far as they look alike (Smyth's moderated t).
And its level is set by the Benjamini-Hochberg rule, so that where nothing differs, the chance of
claiming anything at all is ERROR_RATE, however many differences there are.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

ERROR_RATE = 0.05
_LEAST_VARIANCE = 1e-3**2  # figures that repeat to the digit have only been rounded
_MOST_BORROWED = 8  # degrees of freedom: launches share their noise, so likeness can deceive
_UNBOUNDED = 100  # times a ratio: where two repeats leave its interval, the digits mean nothing
_WIDEST = 50.0  # keeps exp() finite


class Contrast(NamedTuple):
    """A difference, whose own variance is `variance * weight`."""

    difference: float
    variance: float  # of one repeat
    weight: float
    freedom: int  # degrees of freedom of `variance`; 0 if nothing shows the noise

    @classmethod
    def paired(cls, differences: Sequence[float]) -> Self:
        mean, squares = moments(differences)
        freedom = len(differences) - 1
        return cls(mean, squares / max(freedom, 1), 1 / len(differences), freedom)

    @classmethod
    def between(cls, before: Sequence[float], after: Sequence[float]) -> Self:
        (old, old_squares), (new, new_squares) = moments(before), moments(after)
        freedom = len(before) + len(after) - 2
        variance = (old_squares + new_squares) / max(freedom, 1)
        return cls(new - old, variance, 1 / len(before) + 1 / len(after), freedom)


@dataclass(frozen=True, slots=True)
class Speedup:
    """A ratio of speeds with its confidence interval, if the noise is known."""

    ratio: float
    interval: tuple[float, float] | None

    @property
    def faster(self) -> bool:
        return self.interval is not None and self.interval[0] > 1

    @property
    def slower(self) -> bool:
        return self.interval is not None and self.interval[1] < 1

    @property
    def uninformative(self) -> bool:
        """Whether its interval is missing, or so wide that it says nothing."""
        wide = self.interval is None or self.interval[1] > _UNBOUNDED * self.ratio
        return wide and not (self.faster or self.slower)

    def inverse(self) -> "Speedup":
        return Speedup(
            1 / self.ratio, self.interval and (1 / self.interval[1], 1 / self.interval[0])
        )

    def to_json(self) -> dict[str, object]:
        return {"speedup": self.ratio, "interval": self.interval}


def moments(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and the sum of squares about it."""
    mean = sum(values) / len(values)
    return mean, sum([(value - mean) * (value - mean) for value in values])


def estimate_speedups(contrasts: Sequence[Contrast], chosen_from: int = 0) -> list[Speedup]:
    """Judge contrasts together. If they were picked for their size, say from how many."""
    known = [contrast for contrast in contrasts if contrast.freedom]
    return _speedups(contrasts, _margins(known, max(chosen_from, len(known))) if known else ())


def estimate_unadjusted(contrasts: Sequence[Contrast]) -> list[Speedup]:
    """For hints only: each end of each interval errs at ERROR_RATE, however many there are."""
    known = [contrast for contrast in contrasts if contrast.freedom]
    return _speedups(contrasts, _margins_by_level(known)(2 * ERROR_RATE).tolist() if known else ())


def _speedups(contrasts: Sequence[Contrast], margins: Iterable[float]) -> list[Speedup]:
    """`margins` are of those contrasts whose noise is known."""
    margin = iter(margins)
    return [_speedup(c.difference, next(margin) if c.freedom else None) for c in contrasts]


def _speedup(difference: float, margin: float | None) -> Speedup:
    if margin is None:
        return Speedup(_ratio(difference), None)
    return Speedup(_ratio(difference), (_ratio(difference - margin), _ratio(difference + margin)))


def _ratio(logarithm: float) -> float:
    return math.exp(logarithm if abs(logarithm) < _WIDEST else math.copysign(_WIDEST, logarithm))


def _margins(contrasts: Sequence[Contrast], family: int) -> list[float]:
    margins_at, sizes = _margins_by_level(contrasts), np.abs([c.difference for c in contrasts])
    claims = len(contrasts)
    while True:  # down to the largest number of claims that stand at the level which it allows
        margins = margins_at(ERROR_RATE * claims / family)
        standing = max(1, int(np.count_nonzero(sizes > margins)))
        if standing >= claims:
            return list(margins.tolist())
        claims = standing


def _margins_by_level(contrasts: Sequence[Contrast]) -> Callable[[float], NDArray[np.float64]]:
    _, variances, weights, freedoms = np.array(contrasts, float).T
    variances = np.maximum(variances, _LEAST_VARIANCE)
    typical, borrowed = _prior(variances, freedoms)
    totals = freedoms + borrowed
    errors = np.sqrt(weights * (freedoms * variances + borrowed * typical) / totals)
    distinct, position = np.unique(totals, return_inverse=True)
    return lambda level: errors * np.array([t_bound(level, int(n)) for n in distinct])[position]


def _prior(variances: NDArray[np.float64], freedoms: NDArray[np.float64]) -> tuple[float, int]:
    """The typical variance, and how many degrees of freedom it is worth to each contrast."""
    if len(variances) < 3:
        return 0, 0
    bias, scatter = np.array([_log_chi_square(int(freedom)) for freedom in freedoms]).T
    logarithms = np.log(variances) - bias
    unexplained = logarithms.var(ddof=1) - scatter.mean()
    most = min(_MOST_BORROWED, len(variances) - 1)
    for borrowed in range(most, 0, -1):
        prior_bias, prior_scatter = _log_chi_square(borrowed)
        if prior_scatter >= unexplained:
            shift = prior_bias if borrowed < most else 0
            return math.exp(logarithms.mean() + shift), borrowed
    return 0, 0


@functools.cache
def _log_chi_square(freedom: int) -> tuple[float, float]:
    """The mean and variance of log(estimate / true variance): digamma and trigamma, by lgamma."""
    half, step = freedom / 2, freedom * 1e-3
    below, at, above = (math.lgamma(half + offset) for offset in (-step, 0, step))
    return (above - below) / (2 * step) - math.log(half), (above - 2 * at + below) / step**2


@functools.lru_cache(maxsize=1024)
def t_bound(level: float, freedom: int) -> float:
    """The size that Student's t exceeds with probability `level`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - level else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _t_within(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) tan(angle)), which is a finite series in the cosine."""
    cosine, odd = math.cos(angle), freedom % 2
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
