"""Fit the GEMM's cost model: time a sample of configurations, and print the `Rates` that suit.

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
from rankpin.kernels.matmul import cost
from rankpin.kernels.matmul.suite import SUITE
from rankpin.kernels.matmul.trial import GemmCase
from rankpin.kernels.measure.timing import Ratio, Regime, interleave
from rankpin.kernels.runtime.compiler import precompile
from rankpin.kernels.runtime.device import current_device

CASES = [*(case for case in SUITE["regular"] if case.flops < 1e12), *random_cases(1, 84)]
_REGIME = Regime(span_seconds=4e-4, rounds=6, warm_up_rounds=2)


def sample(ranked: list[Any]) -> list[Any]:
    """Mostly the favourites, whose order matters, and some that the model may underrate."""
    outsiders = ranked[20:160]
    return ranked[:20] + random.Random(0).sample(outsiders, min(12, len(outsiders)))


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
            "load": cost.load_of(config, trial.problem, device),
            "ratio": ratio,
            "nanoseconds": 1e9 * statistics.median(peer) / ratio,
        }
        for config, ratio in zip(configs, ratios, strict=True)
    ]


def fit(cases: list[list[dict[str, Any]]]) -> cost.Rates:
    """Least squares on the logarithms. Each case ran at its own clock, so its mean error counts
    little; so do its slow configurations; and a weak pull keeps unconstrained rates in place."""
    from scipy.optimize import least_squares

    rows = [row for case in cases for row in case]
    owner = np.repeat(range(len(cases)), [len(case) for case in cases])
    loads = cost.Load(*np.array([row["load"] for row in rows], float).T)
    measured = np.log([row["nanoseconds"] for row in rows])
    best = np.log([min(row["nanoseconds"] for row in case) for case in cases])
    weights = np.maximum(0.4, np.exp((best[owner] - measured) / 0.15))
    start = np.log(dataclasses.astuple(cost.Rates()))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        errors = np.log(cost.nanoseconds(loads, cost.Rates(*np.exp(logarithms)))) - measured
        means = np.bincount(owner, errors * weights**2) / np.bincount(owner, weights**2)
        return np.r_[(errors - means[owner]) * weights, 0.3 * means, 0.02 * (logarithms - start)]

    found = least_squares(residuals, start, loss="soft_l1", f_scale=0.05).x
    return cost.Rates(*(float(f"{rate:.3g}") for rate in np.exp(found)))


def first_choice_speed(case: list[dict[str, Any]], rates: cost.Rates) -> float:
    chosen = min(case, key=lambda row: cost.nanoseconds(cost.Load(*row["load"]), rates))
    return chosen["ratio"] / max(row["ratio"] for row in case)


def main(path: Path) -> None:
    if not path.exists():
        path.write_text(json.dumps([measure(case) for case in CASES]))
    cases = json.loads(path.read_text())
    for rates in (cost.Rates(), fit(cases)):
        speeds = [first_choice_speed(case, rates) for case in cases]
        print(
            f"{rates}\nfirst choice over best: mean {np.mean(speeds):.1%}, least {min(speeds):.1%}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
