"""Fit the GEMM's cost model: time a sample of configurations, and print the `Constants` that suit.

Run from the checkout: python -m benchmarks.gemm_fit TIMES.json
If that file is missing it is measured first, which takes a Hopper GPU. The fit needs SciPy.
"""

import dataclasses
import json
import random
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gemm_shapes import random_cases
from rankpin.kernels.bench.gemm import SUITE, GemmCase
from rankpin.kernels.bench.timing import Ratio, Regime, interleave
from rankpin.kernels.matmul import cost
from rankpin.kernels.matmul.cost_features import Features, OperandTraffic, features_of
from rankpin.kernels.runtime.compiler import precompile
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.tuning.search import DEFAULT_CANDIDATES

CASES = [
    *(case for case in SUITE["regular"] if case.flops < 2e12),
    *(case for case in SUITE["other types"] if case.dtype in ("fp8", "tf32")),
    *(case for seed, count in ((1, 84), (2, 36), (4, 150)) for case in random_cases(seed, count)),
    *random_cases(5, 60, "nn"),
    *(case for case in random_cases(6, 12, "tn") if case.m % 8 == 0),
    *(case for case in random_cases(7, 150, "tt") if case.m % 8 == 0 and case.m < 200),
]
_REGIME = Regime(span_seconds=3e-4, rounds=8, warm_up_rounds=2)


def sample(ranked: list[Any]) -> list[Any]:
    """Mostly the favourites, whose order matters, and some that the model may underrate."""
    outsiders = ranked[50:150]
    return ranked[:50] + random.Random(0).sample(outsiders, min(15, len(outsiders)))


def measure(case: GemmCase) -> list[dict[str, Any]]:
    trial, device = case.prepare(), current_device()
    configs = sample(trial.configurations())
    precompile((source for each in configs for source in trial.sources(each)), device.architecture)
    contenders = [trial.ours(each) for each in configs]
    for contender in contenders:
        trial.check(contender)
    *samples, peer = interleave([*contenders, trial.peer()], _REGIME)
    ratios = [Ratio.of(seconds, peer).median for seconds in samples]
    return [
        {
            "case": vars(case),
            "config": vars(config),
            "features": features_of(config, trial.problem, device),
            "nanoseconds": 1e9 * statistics.median(peer) / ratio,
        }
        for config, ratio in zip(configs, ratios, strict=True)
    ]


def stacked(rows: list[dict[str, Any]]) -> Features:
    """The rows' features as one, with an array in place of each number."""
    fields = (
        np.array(each, float) for each in zip(*(row["features"] for row in rows), strict=True)
    )
    return Features(*(OperandTraffic(*field.T) if field.ndim > 1 else field for field in fields))


def fit(cases: list[list[dict[str, Any]]]) -> cost.Constants:
    """Least squares on the logarithms. Each case ran at its own clock, so its mean error counts
    little; so do its slow configurations; and a weak pull keeps unconstrained values in place."""
    from scipy.optimize import least_squares

    rows = [row for case in cases for row in case]
    owner = np.repeat(range(len(cases)), [len(case) for case in cases])
    features = stacked(rows)
    measured = np.log([row["nanoseconds"] for row in rows])
    best = np.log([min(row["nanoseconds"] for row in case) for case in cases])
    weights = np.maximum(0.25, np.exp((best[owner] - measured) / 0.08))
    start = np.log(dataclasses.astuple(cost.Constants()))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        errors = np.log(cost.nanoseconds(features, cost.Constants(*np.exp(logarithms)))) - measured
        means = np.bincount(owner, errors * weights**2) / np.bincount(owner, weights**2)
        return np.r_[(errors - means[owner]) * weights, 0.3 * means, 0.02 * (logarithms - start)]

    found = least_squares(residuals, start, loss="soft_l1", f_scale=0.02, ftol=1e-4).x
    return cost.Constants(*(float(f"{constant:.3g}") for constant in np.exp(found)))


def favourites_speed(case: list[dict[str, Any]], constants: cost.Constants, count: int) -> float:
    """Of the best of the model's first `count` configurations, over the best of all."""
    times = np.array([row["nanoseconds"] for row in case])
    return times.min() / times[np.argsort(cost.nanoseconds(stacked(case), constants))[:count]].min()


def main(path: Path) -> None:
    if not path.exists():
        path.write_text(json.dumps([measure(case) for case in CASES]))
    cases = json.features(path.read_text())
    for constants in (cost.Constants(), fit(cases)):
        print(constants)
        for count in (1, DEFAULT_CANDIDATES):
            speeds = np.array([favourites_speed(case, constants, count) for case in cases])
            print(
                f"top {count} over the best: mean {speeds.mean():.1%}, least {speeds.min():.1%}, "
                f"{np.sum(speeds < 0.98)} of {len(cases)} under 98%"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
