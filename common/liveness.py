"""Telling a process from a later one with its id."""

from rankpin.common import procfs


def start_time(pid: int) -> str:
    """In clock ticks since the boot; empty if the process has ended."""
    state, *fields = procfs.read(pid, "stat").rpartition(")")[2].split() or ["X"]
    return "" if state in "XZ" else fields[18]
