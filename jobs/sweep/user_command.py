"""A point's own command, read from its workload's options, with each `{name}` filled in.

The options are `command`, `pattern`, `unit`, `better` and the user's parameters. All others have
a dot in their name, so that no parameter can clash with them, and are there only if they were
asked for, so that other points keep their ids:

run.directory, run.setup, run.require, run.file, run.figure (the main figure's name), run.tuned
input.NAME                      what NAME in the run's directory links to
figure.NAME.{pattern,unit,better,file}
"""

import glob
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.points import Point, Scalar, Workload
from rankpin.kernels.workloads.metric import Metric

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
COUNTS = ("nodes", "ranks", "ranks_per_node", "threads")
OWN_OPTIONS = ("command", "pattern", "unit", "better")


@dataclass(frozen=True)
class FigureSpec:
    pattern: str | None  # None for the time that the command takes
    metric: Metric
    file: str | None  # None for the command's output


@dataclass(frozen=True)
class UserCommand:
    words: list[str]
    setup: list[str]
    fresh_directory: bool
    inputs: Mapping[str, str]
    require: str | None
    figures: Mapping[str, FigureSpec]  # the main one comes first, under the name ""

    @classmethod
    def of(cls, point: Point, threads: object = None) -> Self:
        """`threads` stands for `{threads}` where the planner chooses the count."""
        options = dict(point.workload.options)

        def text(name: str) -> str:
            return filled(str(options.get(name) or ""), point, threads)

        def words(name: str) -> list[str]:
            return [filled(w, point, threads) for w in shlex.split(str(options.get(name, "")))]

        def figure(prefix: str, file: str) -> FigureSpec:
            pattern, better = options[f"{prefix}pattern"], options[f"{prefix}better"]
            metric = Metric(str(options[f"{prefix}unit"]), better == "higher")
            return FigureSpec(None if pattern is None else str(pattern), metric, text(file) or None)

        figures = {"": figure("", "run.file")}
        for name in further_figures(options):
            figures[name] = figure(f"figure.{name}.", f"figure.{name}.file")
        inputs = {
            filled(name.removeprefix("input."), point, threads): text(name)
            for name in options
            if name.startswith("input.")
        }
        require = str(options.get("run.require", "")) or None
        fresh = "run.directory" in options
        return cls(words("command"), words("run.setup"), fresh, inputs, require, figures)


def parameter_names(options: Mapping[str, Scalar]) -> list[str]:
    return [name for name in options if name.isidentifier() and name not in OWN_OPTIONS]


def further_figures(options: Mapping[str, Scalar]) -> list[str]:
    names = (name.split(".")[1] for name in options if name.startswith("figure."))
    return list(dict.fromkeys(names))


def filled(text: str, point: Point, threads: object = None) -> str:
    options = dict(point.workload.options)
    known: dict[str, object] = {name: options[name] for name in parameter_names(options)}
    known |= {name: getattr(point.config, name) for name in COUNTS}
    known["threads"] = point.config.stated_threads or threads or "{threads}"
    return PLACEHOLDER.sub(lambda found: str(known.get(found[1], found[0])), text)


def from_anywhere(program: str, start: str) -> str:
    """`./app` of the directory `start`. If that has none, the run's own directory may."""
    path = os.path.abspath(os.path.join(start, program))
    return path if "/" in program and os.path.exists(path) else program


def input_links(command: UserCommand, start: str) -> dict[str, str]:
    """What each name in a run's directory links to. An input keeps its relative path if it can."""
    links = {}
    for name, source in command.inputs.items():
        found = [os.path.expanduser(source)]
        if not os.path.exists(os.path.join(start, found[0])):
            found = sorted(glob.glob(found[0], root_dir=start))
        if not found:
            raise RankpinError(f"the input {source!r} is not there; paths start at {start}")
        if name != source and len(found) > 1:
            raise RankpinError(f"the input {name!r} is one file, but {source!r} names several")
        for each in map(os.path.normpath, found):
            path = os.path.abspath(os.path.join(start, each))
            if name != source:
                links[name] = path
            else:
                links[each if is_inside(each) else os.path.basename(path)] = path
    # What lies in a linked folder is there already, and a second link would go into the original.
    return {
        n: path for n, path in links.items() if links.keys().isdisjoint(map(str, Path(n).parents))
    }


def is_inside(path: str) -> bool:
    """Whether it names something below the directory that it starts from."""
    return os.path.normpath(path).split(os.sep)[0] not in ("", os.curdir, os.pardir)


def names_threads(workload: Workload) -> bool:
    return any("{threads}" in f"{name} {value}" for name, value in workload.options)
