"""Fitting with Extra-P. It runs as a program, since it needs an older NumPy than CuPy does."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.grouping import grouped
from rankpin.jobs.report.model.experiment import by_grid, json_lines, value
from rankpin.jobs.report.model.law import Factor, Law, Term
from rankpin.jobs.report.series import Series

MAX_POINTS = 2000
HOW_TO_INSTALL = "install rankpin[model], or put Extra-P's `extrap` on PATH"

_FALLS = 0.8  # of the first value: what is left of it where terms like 1/p are worth trying


def find_extrap() -> str | None:
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    return shutil.which("extrap", path=os.pathsep.join(folders))


def fit(extrap: str, series: Sequence[Series]) -> dict[Series, Law]:
    if (points := sum(len(each.rows) for each in series)) > MAX_POINTS:
        raise RankpinError(
            f"{points:,} points are past the limit of {MAX_POINTS:,} for fitting;"
            " run Extra-P on the export yourself"
        )
    laws: dict[Series, Law] = {}
    for grid in by_grid(series):
        for falling, batch in grouped(grid, _falls).items():
            laws |= _fit_together(extrap, batch, falling)
    return laws


def _falls(series: Series) -> bool:
    """Whether values fall along some axis, as times do in strong scaling."""
    values = {place: value(row, row.figure) for place, row in series.rows.items()}
    low, high = min(values), max(values)
    ends = [(*low[:axis], high[axis], *low[axis + 1 :]) for axis in range(len(low))]
    return any(values[end] < _FALLS * values[low] for end in ends)


def _fit_together(extrap: str, batch: Sequence[Series], falling: bool) -> dict[Series, Law]:
    callpaths = {series: str(number) for number, series in enumerate(batch)}
    options = ["allow_negative_exponents=True"]
    if len(batch[0].axes) > 1:
        options = ["#spm=Basic", f"#spo={options[0]}"]  # for the modeler of each single parameter
    with tempfile.TemporaryDirectory(prefix="rankpin-") as folder:
        source, saved = Path(folder, "in.jsonl"), Path(folder, "out.extra-p")
        source.write_text(json_lines(callpaths))
        argv = [extrap, "--json", str(source), "--save-experiment", str(saved)]
        if falling:
            argv += ["--options", *options]
        _run([*argv, "--disable-progress"])
        try:
            with zipfile.ZipFile(saved) as archive:
                models = json.loads(archive.read("experiment.json"))["modelers"][0]["models"]
            return {each: _law(each, models[name]) for each, name in callpaths.items()}
        except (OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError) as error:
            raise RankpinError(f"cannot read the models of {extrap}; use Extra-P 4.2") from error


def _run(argv: Sequence[str]) -> None:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise RankpinError(f"cannot start {argv[0]}: {error.strerror}; {HOW_TO_INSTALL}") from error
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise RankpinError(f"Extra-P ({argv[0]}) failed: {reason}")


def _law(series: Series, by_metric: Mapping[str, Any]) -> Law:
    (model,) = by_metric.values()
    function = model["hypothesis"]["function"]
    terms = [_term(term) for term in function.get("compound_terms", ())]
    return Law(series.axes, (Term(float(function["constant_coefficient"])), *terms))


def _term(term: Mapping[str, Any]) -> Term:
    parts = term.get("parameter_term_pairs") or {0: term}
    factors = [
        Factor(int(axis), each["term_type"] == "logarithm", _fraction(each["exponent"]))
        for axis, part in parts.items()
        for each in part["simple_terms"]
    ]
    return Term(float(term["coefficient"]), tuple(factors))


def _fraction(exponent: str | float) -> Fraction:
    return Fraction(exponent).limit_denominator(1000)
