"""The least that a figure may be: by the fleet, a requirement, an earlier run or the model."""

import functools
import math
import re
import statistics
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formatting import percent, quantity
from rankpin.common.grouping import flat, grouped
from rankpin.jobs.accept.results import Rate
from rankpin.jobs.accept.suite import UNITS

TOLERANCE = 0.06  # sound processors of one model differ by a few percent
LINK_TOLERANCE = 0.20  # and routes by more
MOST_TOLERANCE = 0.25
EXPECTED_SHARE = 0.75  # of a model's rate, as in DCGM

_FALSE_ALARMS = 5e-4  # the share of sound nodes that a wide spread may fail
_LEAST_FOR_SPREAD = 12  # figures
_SUSPECT_MARGIN = 1.01
_MAD_TO_DEVIATION = 1.4826

_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_RATE = re.compile(r"(\d[\d_]*\.?\d*(?:e[+-]?\d{1,2})?|\.\d+)\s*([kmgtp]?)(i?)(\S*)", re.IGNORECASE)

Rates = Mapping[str, Sequence[Rate]]  # by host


@dataclass(frozen=True)
class Limit:
    least: float
    basis: str  # follows "the limit of 3 GB/s, which is "


@dataclass(frozen=True)
class Requirement:
    test: str
    least: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        name, *rest = re.split(r">=?|≥", " ".join(text.split()))
        if len(rest) != 1:
            raise RankpinError(
                f"expected a lower limit such as 'bandwidth >= 300 GB/s', in quotes, not {text!r}"
            )
        test = re.sub("[_ ]", "-", name.strip().lower())
        if test not in UNITS:
            raise RankpinError(unknown("test", name.strip(), UNITS))
        return cls(test, parse_rate(rest[0], UNITS[test]))


def parse_rate(text: str, unit: str) -> float:
    """Bytes or flop a second. As on a data sheet, `Gb/s` is in bits and `GB/s` in bytes."""
    found = _RATE.fullmatch(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.strip()))
    scales = {"flop/s": 1.0, "flops": 1.0, "flops/s": 1.0}
    spelling = found[4] if found else ""
    if unit == "B/s":
        scales = {"B/s": 1.0, "Bps": 1.0} | dict.fromkeys(("b/s", "bps", "bit/s"), 1 / 8)
        spelling = spelling[:1] + spelling[1:].lower()
    else:
        spelling = spelling.lower()
    # `gb/s` may be either, and a guess would be wrong by a factor of eight.
    is_ambiguous = found and spelling == "b/s" and found[2].islower()
    if not found or spelling not in scales or is_ambiguous:
        example = "300 GB/s or 200 Gbit/s" if unit == "B/s" else "600 TFLOP/s"
        raise RankpinError(f"expected a rate such as {example}, not {text.strip()!r}")
    prefix: int = (1024 if found[3] else 1000) ** _PREFIXES[found[2].lower()]
    return float(found[1].replace("_", "")) * prefix * scales[spelling]


@functools.cache
def expected_rates() -> dict[str, dict[str, Limit]]:
    """By GPU model, then by test."""
    models = tomllib.loads(Path(__file__).with_name("gpu_rates.toml").read_text("utf-8"))
    sources = models.pop("sources")

    def limit(test: str, rate: str, source: str) -> Limit:
        basis = f"{EXPECTED_SHARE:.0%} of the {rate} expected of this model ({sources[source]})"
        return Limit(EXPECTED_SHARE * parse_rate(rate, UNITS[test]), basis)

    return {
        model: {test: limit(test, *entry) for test, entry in rates.items()}
        for model, rates in models.items()
    }


@dataclass(frozen=True)
class Fleet:
    """Figures that should be equal."""

    size: int
    median: float  # the higher of the middle two, so that of two nodes the slower is judged
    tolerance: float
    least_tolerance: float  # before the spread widened it

    def limit(self, reference: float, name: str, test: str) -> Limit:
        basis = f"{percent(self.tolerance)} under {name} of {quantity(reference, UNITS[test])}"
        return Limit(reference * (1 - self.tolerance), basis)


class JudgedRate(NamedTuple):
    figure: Rate
    value: float
    limit: Limit | None
    fleet: Fleet

    @property
    def is_slow(self) -> bool:
        return self.limit is not None and self.value < self.limit.least

    @property
    def is_suspect(self) -> bool:
        """Slow, or so nearly that one run cannot tell."""
        usual = self.fleet.median * (1 - self.fleet.least_tolerance)
        return self.value < max(usual, self.limit.least if self.limit else 0) * _SUSPECT_MARGIN

    @property
    def margin(self) -> float:
        return self.value / (self.limit.least if self.limit else self.fleet.median)


class RateLimits:
    def __init__(
        self,
        figures: Rates,
        requirements: Sequence[Requirement] = (),
        baseline: Rates | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._requirements = requirements
        self._fleets = _fleets(figures, tolerance)
        self._earlier_fleets = _fleets(baseline or {}, tolerance)
        self._earlier = {
            (host, figure.test, figure.group, figure.part): figure.value
            for host, own in (baseline or {}).items()
            for figure in own
        }
        self._shared: dict[tuple[str, str], Limit | None] = {}

    def judge(self, host: str, figure: Rate) -> JudgedRate:
        """By the highest limit that applies."""
        key = figure.test, figure.group
        if key not in self._shared:
            self._shared[key] = _highest(self._of_group(figure))
        limit, fleet = self._shared[key], self._fleets[key]
        if own := self._earlier.get((host, *key, figure.part)):
            limit = _highest([limit, fleet.limit(own, "its earlier figure", figure.test)])
        elif others := self._earlier_fleets.get(key):
            limit = _highest([limit, fleet.limit(others.median, "the earlier median", figure.test)])
        return JudgedRate(figure, figure.value, limit, fleet)

    def has_earlier(self, figure: Rate) -> bool:
        return (figure.test, figure.group) in self._earlier_fleets

    def _of_group(self, figure: Rate) -> Iterator[Limit]:
        fleet = self._fleets[figure.test, figure.group]
        if fleet.size > 1:
            yield fleet.limit(fleet.median, "the fleet median", figure.test)
        if expected := expected_rates().get(figure.model, {}).get(figure.test):
            yield expected
        for requirement in self._requirements:
            if requirement.test == figure.test:
                yield Limit(requirement.least, "what was required")


def _highest(limits: Iterable[Limit | None]) -> Limit | None:
    return max(filter(None, limits), key=lambda limit: limit.least, default=None)


def _fleets(figures: Rates, tolerance: float | None) -> dict[tuple[str, str], Fleet]:
    """A fleet's tolerance widens with its spread, and with the figures that each node must pass."""
    per_node = max([1, *map(len, figures.values())])
    deviations = -statistics.NormalDist().inv_cdf(_FALSE_ALARMS / per_node)
    fleets = {}
    for key, alike in grouped(flat(figures.values()), lambda f: (f.test, f.group)).items():
        rates = [figure.value for figure in alike]
        median = statistics.median_high(rates)
        least = tolerance or (LINK_TOLERANCE if key[0] == "link" else TOLERANCE)
        widened = least
        if tolerance is None and len(alike) >= _LEAST_FOR_SPREAD:
            spread = statistics.median(abs(math.log(rate / median)) for rate in rates)
            share = 1 - math.exp(-deviations * _MAD_TO_DEVIATION * spread)
            widened = min(max(least, share), MOST_TOLERANCE)
        fleets[key] = Fleet(len(alike), median, widened, least)
    return fleets
