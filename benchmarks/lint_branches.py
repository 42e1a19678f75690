"""lint's time against the number of conditions that it cannot decide.

Usage: python benchmarks/lint_branches.py
"""

import time
from pathlib import Path

from rankpin.jobs.lint.linter import Submission, lint
from rankpin.jobs.lint.prediction.machine import site_machine

CONDITIONS = {"a test": "[ -f input{} ]", "a program": "./probe {}"}


def seconds(condition: str, branches: int) -> float:
    lines = [f"if {condition.format(i)}; then export v{i}=1; fi" for i in range(branches)]
    script = "\n".join(["#!/bin/bash", "#SBATCH -N1 -n4", *lines, "srun -c 32 ./app", ""])
    machine = site_machine("perlmutter")
    start = time.process_time()
    result = lint(Submission(script, Path()), machine)
    assert result.launches == 1
    return time.process_time() - start


for name, condition in CONDITIONS.items():
    few, many = seconds(condition, 300), seconds(condition, 3000)
    print(f"{name}: 300 take {few:.2f} s and 3,000 take {many:.2f} s, {many / few:.1f} times that")
