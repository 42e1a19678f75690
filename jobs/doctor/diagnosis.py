"""One line of the doctor's report."""

import importlib.metadata
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    # "absent" is for what a machine may well do without; only "problem" stops rankpin's work.
    status: Literal["ok", "absent", "warning", "problem"]
    detail: str
    fix: str = ""


def installed(distribution: str) -> str | None:
    """Its version, found without importing it."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
