"""What /proc says about a process. One that has gone, or is not ours to read, says nothing."""

import os


def read(pid: int, entry: str) -> str:
    try:
        with open(f"/proc/{pid}/{entry}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def listing(pid: int, folder: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/{folder}")
    except OSError:
        return []


def status(pid: int, field: str) -> str:
    return read(pid, "status").partition(f"\n{field}:")[2].partition("\n")[0].strip()


def name(pid: int) -> str:
    return read(pid, "comm").rstrip("\n")


def environment(pid: int) -> dict[str, str]:
    """The variables that the process was started with; later changes do not show."""
    entries = (entry.partition("=") for entry in read(pid, "environ").split("\0"))
    return {variable: value for variable, equals, value in entries if variable and equals}


def affinity(pid: int) -> set[int]:
    """The CPUs of a process's first thread, or of the thread with this id."""
    try:
        return os.sched_getaffinity(pid)
    except OSError:
        return set()


def parent(pid: int) -> int:
    """The parent's id, or 0 at the top of this PID namespace."""
    return int(status(pid, "PPid") or 0)


def processes() -> list[int]:
    entries = os.listdir("/proc") if os.path.isdir("/proc") else []
    return sorted(int(entry) for entry in entries if entry.isdigit())


def descendants(ancestor: int) -> list[int]:
    """Every process below `ancestor`, parents before their children."""
    children: dict[int, list[int]] = {}
    for pid in processes():
        children.setdefault(parent(pid), []).append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def threads(pid: int) -> list[int]:
    return sorted(map(int, listing(pid, "task")))
