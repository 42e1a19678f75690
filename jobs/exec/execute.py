"""`rankpin exec`: bind this rank, then become its program.

With the binding cached, nothing is imported here beyond what Python's start-up has loaded.
"""

import _signal  # type: ignore[import-not-found]
import errno
import os

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.cache import Entry
from rankpin.mapper.binding.allocation import find_allocation
from rankpin.mapper.binding.apply import Binding, apply
from rankpin.mapper.binding.local_rank import find_local_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def execute(arguments: list[str], warn: "Callable[[str], None]") -> None:
    """Act on the arguments of `rankpin exec`. Returns only if they are no options and program."""
    if rank := bind_rank(arguments, warn):
        become(*rank)


def bind_rank(
    arguments: list[str], warn: "Callable[[str], None]"
) -> tuple[str, list[str], dict[str, str]] | None:
    """Bind this process, and return its program's path, arguments and variables."""
    # Python adds LC_CTYPE to its variables under the C locale, but the kernel has the originals.
    environ = procfs.environment("self") if os.path.exists("/proc/self") else dict(os.environ)
    found = _find_binding(arguments, environ)
    if found is None:
        return None
    binding, program = found
    changes, warnings = apply(binding, threads=[0])
    for warning in warnings:
        warn(warning)
    merged = {name: value for name, value in (environ | changes).items() if value is not None}
    return locate(program[0], environ), program, merged


def _find_binding(
    arguments: list[str], environ: dict[str, str]
) -> tuple[Binding, list[str]] | None:
    local = find_local_rank(os.getpid(), environ)
    allocation = find_allocation(local, environ)

    def entry(options: list[str], program: list[str]) -> Entry:
        place = (local.launcher.name, local.index, local.size, vars(allocation))
        command = (options, locate(program[0], environ))
        return Entry((place, command), local.index, environ)

    for options, program in _possible_splits(arguments):
        try:
            if binding := entry(options, program).load():
                return binding, program
        except RankpinError:
            continue  # an option's value, then, and not the program

    from rankpin.jobs.exec import cold

    if (call := cold.parse(arguments)) is None:
        return None
    path = locate(call.program[0], environ)
    binding = cold.plan_binding(call, path, local, allocation, environ)
    entry(call.options, call.program).store(binding, [path, *call.files(environ), *cold.code()])
    return binding, call.program


def _possible_splits(arguments: list[str]) -> list[tuple[list[str], list[str]]]:
    """Where the options may end, for a reader that does not know which of them take a value."""
    splits: list[tuple[list[str], list[str]]] = []
    for index, word in enumerate(arguments):
        if word == "--":
            program = arguments[index + 1 :]
            return [(arguments[:index], program), *splits] if program else splits
        if not word.startswith("-"):
            splits.append((arguments[:index], arguments[index:]))
            if index == 0 or not arguments[index - 1].startswith("-"):
                break
    return splits


def locate(program: str, environ: dict[str, str]) -> str:
    """The file that a shell would run for `program`."""
    folders = [""] if "/" in program else environ.get("PATH", os.defpath).split(":")
    for folder in folders:
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    if "/" in program:
        problem = "it is not an executable file" if os.path.exists(program) else "no such file"
    else:
        problem = "it is not on PATH" + (f"; write ./{program}" if os.path.isfile(program) else "")
    raise RankpinError(f"cannot run {program!r} on {os.uname().nodename}: {problem}")


def become(path: str, argv: list[str], environ: dict[str, str]) -> "NoReturn":
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execve(path, argv, environ)
    except OSError as error:
        if error.errno == errno.ENOEXEC and _is_text(path):  # a script with no #! line
            os.execve("/bin/sh", ["/bin/sh", path, *argv[1:]], environ)
        missing = error.errno == errno.ENOENT
        problem = "its interpreter is missing; look at its #! line" if missing else error.strerror
        raise RankpinError(f"cannot run {argv[0]!r}: {problem}") from error


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(256)
