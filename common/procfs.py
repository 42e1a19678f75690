"""What /proc says about a process. One that has gone, or is not ours to read, says nothing."""

import os


def read(pid: int | str, entry: str) -> str:
    try:
        return read_or_raise(pid, entry)
    except OSError:
        return ""


def read_or_raise(pid: int | str, entry: str) -> str:
    """Without a file object, whose system calls would double the cost of sampling threads."""
    descriptor, pieces = os.open(f"/proc/{pid}/{entry}", os.O_RDONLY), []
    try:
        while piece := os.read(descriptor, 1 << 14):
            pieces.append(piece)
    finally:
        os.close(descriptor)
    return os.fsdecode(b"".join(pieces))


def listing(pid: int, folder: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/{folder}")
    except OSError:
        return []


def status(pid: int, field: str) -> str:
    return read(pid, "status").partition(f"\n{field}:")[2].partition("\n")[0].strip()


def name(pid: int) -> str:
    return read(pid, "comm").rstrip("\n")


def executable(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def is_running(pid: int) -> bool:
    return status(pid, "State")[:1] not in ("", "Z", "X")


def start_time(pid: int) -> str:
    """In clock ticks since the boot; empty if the process has ended."""
    state, *fields = read(pid, "stat").rpartition(")")[2].split() or ["X"]
    return "" if state in "XZ" else fields[18]


def environment(pid: int | str) -> dict[str, str]:
    """The variables that the process was started with; later changes do not show."""
    entries = (entry.partition("=") for entry in read(pid, "environ").split("\0"))
    return {variable: value for variable, equals, value in entries if variable and equals}


def affinity(pid: int) -> set[int]:
    """The CPUs of a process's first thread, or of the thread with this id."""
    try:
        return os.sched_getaffinity(pid)
    except (OSError, AttributeError):  # macOS has no such call
        return set()


def parent(pid: int) -> int:
    """The parent's id, or 0 at the top of this PID namespace."""
    return int(status(pid, "PPid") or 0)


def processes() -> list[int]:
    entries = os.listdir("/proc") if os.path.isdir("/proc") else []
    return sorted(int(entry) for entry in entries if entry.isdigit())


def descendants(ancestor: int) -> list[int]:
    """Every process below `ancestor`, parents before their children."""
    found = children(ancestor)
    for pid in found:
        found += children(pid)
    return found


def children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # an option of the kernel's
        return [other for other in processes() if parent(other) == pid]
    return [int(c) for task in threads(pid) for c in read(pid, f"task/{task}/children").split()]


def libraries(pid: int) -> list[str]:
    """The file names of the shared libraries that are loaded."""
    return sorted({row.rpartition("/")[2] for row in read(pid, "maps").split("\n") if ".so" in row})


def open_files(pid: int) -> set[str]:
    files = set()
    for descriptor in listing(pid, "fd"):
        try:
            files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        except OSError:
            continue  # closed since the listing
    return files


def threads(pid: int) -> list[int]:
    return sorted(map(int, listing(pid, "task")))
