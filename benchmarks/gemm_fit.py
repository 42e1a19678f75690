"""Fit the GEMM's cost model to measured times, and print the `Constants` for matmul/cost.py.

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
from rankpin.kernels.bench.gemm import LAYOUTS, SUITE, GemmCase
from rankpin.kernels.bench.timing import Regime, interleave
from rankpin.kernels.matmul import cost, hopper_choice
from rankpin.kernels.matmul.call import problem_of
from rankpin.kernels.matmul.cost_features import ConfigTable, Work, table_of, work_of
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.runtime.compiler import precompile
from rankpin.kernels.runtime.device import ON_PAPER
from rankpin.kernels.tuning.search import DEFAULT_CANDIDATES

H100 = ON_PAPER["sm_90"]
CASES = [
    *(case for case in SUITE["regular"] if case.flops < 5e11),
    *(
        case
        for seed, layout in enumerate(LAYOUTS, 1)
        for case in random_cases(seed, 330, layout)
        if layout[0] == "n" or case.m % 8 == 0  # the others are copied first
    ),
]
_WEAK = 0.97
_REGIME = Regime(span_seconds=2.2e-4, rounds=4, warm_up_rounds=1)


def measure(case: GemmCase) -> dict[str, Any]:
    """Mostly the favourites, whose order matters, and some that the model may underrate."""
    trial = case.prepare()
    ranked = [each for each in trial.configurations() if each.kernel in hopper_choice.SHORTLIST]
    outsiders = ranked[15:45]
    configs = ranked[:15] + random.Random(case.m).sample(outsiders, min(6, len(outsiders)))
    precompile((source for each in configs for source in trial.sources(each)), H100.architecture)
    samples = interleave([*map(trial.ours, configs), trial.peer()], _REGIME)
    return {
        "case": vars(case),
        "configs": [dataclasses.astuple(each) for each in configs],
        "ns": [[1e9 * each for each in seconds] for seconds in samples],  # cuBLAS's last
    }


def over_cublas(case: dict[str, Any]) -> tuple[float, float]:
    """The speed of what an untuned call got, and of the quickest configuration."""
    *ours, cublas = map(statistics.median, case["ns"])
    return cublas / ours[0], cublas / min(ours)


class Samples:
    """Every measured configuration of every case, as the rows of one table."""

    def __init__(self, cases: list[dict[str, Any]]) -> None:
        tables, works, times = [], [], []
        for case in cases:
            problem = problem_of(GemmCase(**case["case"]).on_paper().product())
            configs = [HopperConfig(*fields) for fields in case["configs"]]
            table = table_of([(each.kernel, 0) for each in configs], problem, H100)
            # As many clusters as give the splits that were measured.
            tiles = work_of(table, problem).tiles.prod(axis=0) * problem.batch
            splits = np.array([each.splits for each in configs])
            tables.append(table._replace(split_clusters=np.where(splits > 1, splits * tiles, 0)))
            works.append(work_of(tables[-1], problem))
            times.append([*map(statistics.median, case["ns"][: len(configs)])])
        self.table = ConfigTable(*(np.concatenate(each, -1) for each in zip(*tables, strict=True)))
        self.work = Work(*(np.concatenate(each, -1) for each in zip(*works, strict=True)))
        self.case = np.repeat(range(len(cases)), [len(each) for each in times])
        self.nanoseconds = np.concatenate(times)
        self.speed = np.array([*map(min, times)])[self.case] / self.nanoseconds  # over the best

    def estimates(self, constants: cost.Constants) -> np.ndarray:
        return cost.nanoseconds(self.table, self.work, constants)

    def favourites_speeds(self, constants: cost.Constants, count: int) -> np.ndarray:
        """For each case, of the best of the model's first `count` configurations."""
        order = np.lexsort((self.estimates(constants), self.case))
        by_case = np.split(self.speed[order], np.flatnonzero(np.diff(self.case)) + 1)
        return np.array([speeds[:count].max() for speeds in by_case])


def fit(samples: Samples) -> cost.Constants:
    """First for accurate times, and from there for good choices."""
    from scipy.optimize import least_squares, minimize

    case, weights = samples.case, np.maximum(0.25, samples.speed**12)
    shortfall = 1 / samples.speed - 1
    regret = shortfall + 10 * shortfall**2  # a few bad choices count for more

    def estimates(logarithms: np.ndarray) -> np.ndarray:
        return np.log(samples.estimates(cost.Constants(*np.exp(logarithms))))

    def residuals(logarithms: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Each case ran at its own clock, so its mean error counts little; so do its slow
        configurations; and a weak pull keeps unconstrained values in place."""
        errors = estimates(logarithms) - np.log(samples.nanoseconds)
        means = np.bincount(case, errors * weights**2) / np.bincount(case, weights**2)
        return np.r_[(errors - means[case]) * weights, 0.3 * means, 0.02 * (logarithms - start)]

    def expected_regret(logarithms: np.ndarray, start: np.ndarray) -> float:
        """In percent, if each configuration's chance fell steeply with its estimate."""
        times = estimates(logarithms)
        chances = np.exp(-(times - (np.bincount(case, times) / np.bincount(case))[case]) / 0.01)
        regrets = np.bincount(case, chances * regret) / np.bincount(case, chances)
        return float(100 * regrets.mean() + 0.04 * np.square(logarithms - start).sum())

    found = np.log(dataclasses.astuple(cost.Constants()))
    found = least_squares(residuals, found, loss="soft_l1", f_scale=0.02, ftol=1e-3, args=[found]).x
    options = {"maxiter": 25, "eps": 1e-6}
    bounds = [(each - 1, each + 1) for each in found]
    found = minimize(expected_regret, found, (found,), "L-BFGS-B", bounds=bounds, options=options).x
    return cost.Constants(*(float(f"{constant:.3g}") for constant in np.exp(found)))


def main(path: Path) -> None:
    if not path.exists():
        path.write_text(json.dumps([measure(case) for case in CASES]))
    cases = json.loads(path.read_text())
    ratios = np.array([over_cublas(case) for case in cases])
    chosen, best = (ratios < _WEAK).mean(axis=0)
    print(f"Below {_WEAK} of cuBLAS: {chosen:.1%} of cases as chosen, and {best:.1%} at their best")
    held_out = Samples(cases[::5])
    del cases[::5]
    for constants in (cost.Constants(), fit(Samples(cases))):
        print(constants)
        for count in (1, DEFAULT_CANDIDATES):
            speeds = held_out.favourites_speeds(constants, count)
            print(
                f"top {count} over the best: mean {speeds.mean():.1%}, least {speeds.min():.1%}, "
                f"{np.sum(speeds < 0.98)} of {len(speeds)} held-out cases under 98%"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
