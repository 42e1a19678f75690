"""A scaling law in Extra-P's normal form: a sum of terms c · x^i · log2(x)^j."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from rankpin.common.grouping import grouped


class Factor(NamedTuple):
    axis: int
    logarithm: bool
    exponent: Fraction

    def at(self, coordinates: Sequence[float]) -> float:
        base = coordinates[self.axis]
        return math.pow(math.log2(base) if self.logarithm else base, self.exponent)


class Term(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...] = ()


@dataclass(frozen=True)
class Law:
    axes: tuple[str, ...]
    terms: tuple[Term, ...]

    def __call__(self, *coordinates: float) -> float:
        return sum(
            coefficient * math.prod(factor.at(coordinates) for factor in factors)
            for coefficient, factors in self.terms
        )

    def scaled(self, factor: float) -> "Law":
        return Law(self.axes, tuple(Term(factor * c, factors) for c, factors in self.terms))

    def __sub__(self, other: "Law") -> "Law":
        alike = grouped(self.terms + other.scaled(-1).terms, lambda term: term.factors)
        sums = (Term(sum(t.coefficient for t in terms), key) for key, terms in alike.items())
        return Law(self.axes, tuple(sums))

    def __str__(self) -> str:
        terms = [
            "·".join([f"{coefficient:.3g}", *map(self._factor, factors)])
            for coefficient, factors in self.terms
            if coefficient
        ]
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def _factor(self, factor: Factor) -> str:
        name, exponent = self.axes[factor.axis], factor.exponent
        base = f"log2({name})" if factor.logarithm else name
        if exponent == 1:
            return base
        plain = exponent.denominator == 1 and exponent > 0
        return f"{base}^{exponent}" if plain else f"{base}^({exponent})"

    def to_json(self) -> dict[str, object]:
        def factor(each: Factor) -> dict[str, object]:
            axis, exponent = self.axes[each.axis], float(each.exponent)
            return {"parameter": axis, "log2": each.logarithm, "exponent": exponent}

        terms = [{"coefficient": c, "factors": list(map(factor, fs))} for c, fs in self.terms]
        return {"text": str(self), "terms": terms}
