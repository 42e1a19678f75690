"""How often `compare` and `report` are right on seeded sweeps whose truth is known.

Run from the checkout: python -m benchmarks.report_rates [TRIALS]
"""

import sys

from rankpin.cli.output import print_table
from tests.jobs.report.trials import flag_rate, gain_rate, naming_rates


def main(trials: int) -> None:
    def compared(points: int, repeats: int, noise: float) -> list[object]:
        slowed = (0, 1, points)
        rates = [flag_rate(trials, points, repeats, noise, slowed=count) for count in slowed]
        rates += naming_rates(trials, points, repeats, noise)
        return [points, repeats, f"{noise:.0%}", *(f"{rate:.1%}" for rate in rates)]

    def reported(cases: int, repeats: int, noise: float) -> list[object]:
        rates = [gain_rate(trials, cases, repeats, noise, gain) for gain in (0, 0.1)]
        return [cases, repeats, f"{noise:.0%}", *(f"{rate:.1%}" for rate in rates)]

    conditions = [(3, 0.01), (3, 0.02), (5, 0.02), (10, 0.02)]
    print(f"compare exits 1, in {trials:,} pairs of sweeps:\n")
    headers = ["points", "repeats", "noise", "equal", "one 5% slower", "all 5% slower"]
    headers += ["the one is named", "another is"]
    rows = [compared(points, *each) for points in (1, 8, 40) for each in conditions]
    print_table(headers, rows, right=headers)
    print(f"\nreport names a difference among three placements, in {trials:,} sweeps:\n")
    headers = ["cases", "repeats", "noise", "equal", "one 10% faster"]
    rows = [reported(cases, *each) for cases in (1, 8) for each in conditions[:3]]
    print_table(headers, rows, right=headers)
    rate = gain_rate(trials, cases=8, repeats=3, noise=0.01, gain=0, together=0.9)
    print(f"\nWith 90% of the variance common to a launch, 8 equal cases of 3 repeats: {rate:.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
