"""Many seeded sweeps, to count how often a verdict is given.

`noise` is the typical standard deviation between launches. As on a real machine, points differ in
it (by a factor of about 1.4 either way), and a quarter of its variance is common to a launch.
"""

import math
import random
from collections import Counter

from rankpin.jobs.report.compare import compare
from tests.jobs.report.sweeps import point, repeated, report_of

_TOGETHER = 0.25


def _launches(rng, points, noises, seconds, repeats, together=_TOGETHER):
    common = [rng.gauss(0, math.sqrt(together)) for _ in range(repeats)]
    own = math.sqrt(1 - together)
    return [
        record
        for each, noise, usual in zip(points, noises, seconds, strict=True)
        for record in repeated(
            each, [usual * math.exp(noise * (shared + rng.gauss(0, own))) for shared in common]
        )
    ]


def _noises(rng, noise, count):
    return [noise * rng.lognormvariate(0, 0.35) for _ in range(count)]


def flag_rate(trials, points, repeats, noise, slowed):
    """How often `compare` finds a regression when `slowed` points take 5% longer."""
    compared = _comparisons(trials, points, repeats, noise, slowed)
    return sum(comparison.regressed for comparison in compared) / trials


def naming_rates(trials, points, repeats, noise):
    """How often one slowed point is called slower or suspect, and how often each other one is."""
    named = Counter(
        change.before.parameters["size"] == 1
        for comparison in _comparisons(trials, points, repeats, noise, slowed=1)
        for change in comparison.changes
        if change.verdict in ("slower", "suspect")
    )
    return named[True] / trials, named[False] / trials / max(1, points - 1)


def _comparisons(trials, points, repeats, noise, slowed):
    rng = random.Random(0)
    swept = [point(size=size) for size in range(1, points + 1)]
    for _ in range(trials):
        noises = _noises(rng, noise, points)
        before, after = (
            report_of(_launches(rng, swept, noises, seconds, repeats))
            for seconds in ([1] * points, [1.05] * slowed + [1] * (points - slowed))
        )
        yield compare(before, after)


def gain_rate(trials, cases, repeats, noise, gain, together=_TOGETHER):
    """How often `report` finds a difference when one of three placements is faster by `gain`."""
    rng = random.Random(0)
    speeds = {"auto": 1 + gain, "none": 1, "mpibind": 1}
    swept = {name: [point(placement=name, size=n + 1) for n in range(cases)] for name in speeds}
    found = 0
    for _ in range(trials):
        noises = _noises(rng, noise, cases)
        records = [
            record
            for name, speed in speeds.items()
            for record in _launches(
                rng, swept[name], noises, [1 / speed] * cases, repeats, together
            )
        ]
        found += report_of(records).conclusion.verdict != "no-difference"
    return found / trials
