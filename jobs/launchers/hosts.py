"""The hosts that an MPI's launcher will use, for shapes that a count a node cannot describe."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rankpin.common.files import read_text
from rankpin.common.getopt import Grammar
from rankpin.common.programs import output_of

_LARGEST_HOST_FILE = 64 << 20


def known_hosts(
    grammar: Grammar, arguments: Sequence[str], variables: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Each host once, if they can be told; and `arguments` without those that list them.

    They come from `arguments`, or else from a file named by one of `variables`, PBS or Slurm.
    """
    for start in range(len(arguments)):  # word by word, since an unknown option may take a value
        for option in grammar.parse(arguments[start:])[0][:1]:
            rest = [*arguments[:start], *arguments[start + len(option.words) :]]
            if option.name == "hostfile":
                return _in_file(option.value), rest
            if option.name in ("host", "hosts"):
                return _names(option.value.split(",")), rest
    for variable in (*variables, "PBS_NODEFILE"):
        if file := os.environ.get(variable):
            return _in_file(file), list(arguments)
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    listed = output_of(["scontrol", "show", "hostnames", nodes]) if nodes else None
    return (listed or "").split(), list(arguments)


def _in_file(file: str) -> list[str]:
    return _names(read_text(Path(file), _LARGEST_HOST_FILE).splitlines())


def _names(entries: Sequence[str]) -> list[str]:
    """From `n1`, `n1:4` or `n1 slots=4 # a comment`."""
    found = (re.match(r"\s*([^\s:#]+)", entry) for entry in entries)
    return list(dict.fromkeys(name[1] for name in found if name))
