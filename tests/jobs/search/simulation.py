"""Searches of candidates whose true speeds are known, through the real race and the real report."""

import math
import random
from collections import defaultdict
from pathlib import Path

from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.search.race import Limits, Race, Timing
from rankpin.jobs.sweep.folder import Folder, PointResult, Sweep
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.search_state import SearchState
from tests.jobs.report.sweeps import point, record

_POINTS = [point(placement=f"candidate {index}") for index in range(200)]


def search(speeds, rng, noise=0.03, limits=None, fails=lambda index, repeat: False):
    """The report on a search whose first two candidates are the baselines. A run takes 1 s."""
    points = _POINTS[: len(speeds)]
    position = {each.id: index for index, each in enumerate(points)}
    records = defaultdict(list)

    def measure(candidate, repeat, cutoff, time_left):
        index = position[candidate]
        if fails(index, repeat):
            records[index].append(Record(points[index], repeat, "failed", error="refused"))
            return Timing(None, 1)
        speed = speeds[index] * (1 + rng.gauss(0, noise))
        records[index].append(record(points[index], repeat, 1 / speed))
        return Timing(math.log(speed), 1)

    states = []
    start = SearchState((points[0].id, points[1].id))
    Race(list(position), start, measure, limits or Limits()).run(states.append)
    results = tuple(PointResult(each, "ok", (*records[i],)) for i, each in enumerate(points))
    return SweepReport(Sweep(Folder(Path("unused")), "simulated", 0, results, search=states[-1]))


def winner(report):
    return _POINTS.index(report.rankings[0].best.point)


def accuracy(trials, candidates):
    """How often the winner is within 2% of the true best, and the most runs for each candidate."""
    rng, good, runs = random.Random(candidates), 0, 0
    for _ in range(trials):
        speeds = [rng.uniform(0.5, 1) for _ in range(candidates)]
        report = search(speeds, rng)
        good += speeds[winner(report)] >= 0.98 * max(speeds)
        runs = max(runs, report.sweep.runs)
    return good / trials, runs / candidates


def false_gain_rate(trials, candidates):
    """How often a gain over either baseline is claimed among equal candidates."""
    rng = random.Random(candidates)
    rankings = (search([1] * candidates, rng).rankings[0] for _ in range(trials))
    return sum(any(gain.faster for gain in each.speedups.values()) for each in rankings) / trials
