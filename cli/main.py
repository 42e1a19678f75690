"""The entry point. `exec` runs once per rank, so it goes past Typer and all that Typer imports."""

import sys

from rankpin.common.errors import RankpinError, warn


def main() -> None:
    try:
        if sys.argv[1:2] == ["exec"]:
            _exec(sys.argv[2:])
        from rankpin.cli import app

        app.main()
    except KeyboardInterrupt:  # while modules load, before Typer would catch it
        warn("interrupted")
        raise SystemExit(130) from None


def _exec(arguments: list[str]) -> None:
    """Returns only where the arguments call for Typer's help or usage message."""
    from rankpin.jobs.exec.execute import execute

    try:
        execute(arguments, warn)
    except RankpinError as error:
        warn(f"error: {error}")
        raise SystemExit(2) from None
