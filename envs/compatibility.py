"""The facts in compatibility.toml, and the versions that they are stated in."""

import re
import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

FACTS: dict[str, Any] = tomllib.loads(
    resources.files("rankpin.envs").joinpath("compatibility.toml").read_text()
)


def numbers(version: str) -> tuple[int, ...]:
    """A version in a form that sorts: '12.9.1' is (12, 9, 1)."""
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version))


def within(version: str, series: str) -> bool:
    """Whether `version` is `series` or one of its releases, as 12.9.1 is of 12.9 and of 12."""
    return numbers(version)[: len(numbers(series))] == numbers(series)


@dataclass(frozen=True)
class Software:
    """A version of a package, under Spack's name for it, and where the site keeps it."""

    name: str
    version: str
    prefix: Path | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name
