"""`rankpin exec`: bind this rank, then replace this process with its program.

With the binding cached, nothing is imported here beyond what Python's start-up has loaded.
"""

import _signal  # type: ignore[import-not-found]
import errno
import os

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.config.paths import config_files
from rankpin.jobs.exec.cache import Entry
from rankpin.jobs.exec.scan import scan
from rankpin.mapper.binding.allocation import find_allocation
from rankpin.mapper.binding.apply import Binding, apply
from rankpin.mapper.binding.claims import claim, claim_free
from rankpin.mapper.binding.local_rank import SLOTS, LocalRank, find_local_rank
from rankpin.mapper.binding.thread_flags import own_threads, words_of
from rankpin.mapper.variables import CONTAINER_WORDS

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
    flags, program = scan(arguments)
    slots = dict(flags).get("--slots")
    # Tasks divide what they start with, whatever launcher is around them.
    local = LocalRank(SLOTS, 0, 1, 0) if slots else find_local_rank(os.getpid(), environ)
    found = _find_bindings(flags, program, local, environ)
    if found is None:
        return None
    bindings, program = found
    if slots:
        binding, overlaps = claim_free(bindings, environ, warn), []
    else:
        binding, overlaps = bindings[0], claim(bindings[0], local.daemon, environ)
    changes, warnings = apply(binding, [0], environ)
    for warning in overlaps + warnings:
        warn(warning)
    merged = {name: value for name, value in (environ | changes).items() if value is not None}
    return locate(program[0], environ), program, merged


def _find_bindings(
    flags: list[tuple[str, str]], program: list[str], local: LocalRank, environ: dict[str, str]
) -> tuple[list[Binding], list[str]] | None:
    """This rank's binding, or one for each slot; and its program, which may be its group's."""
    allocation = find_allocation(local, environ)
    place = (local.launcher.name, local.index, local.size, vars(allocation))
    needs_none = dict(flags).keys() & {"--no-defaults", "--help"}
    configs = [] if needs_none else [path for _, path in config_files(environ)]
    facts = (place, flags, configs, _about(program, flags, environ))
    entry = Entry(facts, local.index, environ)
    if cached := entry.load():
        return cached[0], cached[1] or program

    from rankpin.jobs.config.settings import load_config
    from rankpin.jobs.exec import cold
    from rankpin.jobs.exec.arguments import ExecArgs

    typed = ExecArgs.from_flags(flags, program)
    args = ExecArgs.from_flags(flags, program, load_config(environ)) if configs else typed
    if typed is None or args is None:
        return None
    own = list(args.program_of(local.index))
    path = locate(own[0], environ)
    bindings = cold.plan_bindings(args, typed.request, [path, *own[1:]], local, allocation, environ)
    files = [path, *configs, *args.files(environ), *cold.code()]
    entry.store(bindings, [] if own == program else own, files)
    return bindings, own


def _about(program: list[str], flags: list[tuple[str, str]], environ: dict[str, str]) -> object:
    """What a binding owes to the program. Tasks that differ only in their input share an entry."""
    if "--group" in dict(flags):  # its programs are in the flags, and not looked for yet
        return program
    if not program:
        return None
    own = own_threads(words_of(program))
    in_container = any(word in argument for argument in program for word in CONTAINER_WORDS)
    return _which(program[0], environ), in_container, own and (own.count or 0)


def _which(program: str, environ: dict[str, str]) -> str | None:
    folders = [""] if "/" in program else environ.get("PATH", os.defpath).split(":")
    paths = (os.path.join(folder, program) for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def locate(program: str, environ: dict[str, str]) -> str:
    """The file that a shell would run for `program`."""
    if path := _which(program, environ):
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
