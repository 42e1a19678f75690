"""Hydra starts a proxy for each entry of its host list, and each counts only its own ranks.

With a host listed twice, as in `a,b,a,b`, a node's ranks are those of all its proxies.
"""

import time

from rankpin.common import procfs

_HOST = "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"
# Proxies start together, so their ids are close. Reading all of /proc would double a warm exec.
_NEARBY_IDS = 2048
_PATIENCE_SECONDS = 5.0


def across_proxies(index: int, size: int, proxy: int, environ: dict[str, str]) -> tuple[int, int]:
    """The place of rank `index` of the `size` of `proxy` among all the ranks of its host."""
    job, number = _job_and_number(proxy)
    if not job:
        return index, size
    ranks = set(procfs.children(proxy))
    for pid in procfs.processes():
        if pid == proxy or abs(pid - proxy) > _NEARBY_IDS or pid in ranks:
            continue
        their_job, their_number = _job_and_number(pid)
        theirs = _variables_of_a_rank(pid) if their_job == job else {}
        if theirs and theirs.get(_HOST) == environ.get(_HOST):
            count = int(theirs["MPI_LOCALNRANKS"])
            size += count
            if their_number < number:
                index += count
    return index, size


def _job_and_number(pid: int) -> tuple[str, int]:
    """Where a proxy reaches its mpiexec, and its own number. Nothing for any other process."""
    words = procfs.read(pid, "cmdline").split("\0")
    values = dict(zip(words, words[1:], strict=False))  # noqa: RUF007
    number = values.get("--proxy-id", "").lstrip("-")
    if not (words[0].endswith("hydra_pmi_proxy") and number.isdecimal()):
        return "", 0
    # Started by srun, all are numbered -1, and there is one a node.
    return f"{values.get('--control-port')} {values.get('--pgid')}", int(number)


def _variables_of_a_rank(proxy: int) -> dict[str, str]:
    """Waits for the proxy to start one. Nothing if its ranks have all ended."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    inherited = procfs.environment(proxy).get("PMI_RANK")
    while procfs.is_running(proxy) and time.monotonic() < deadline:
        for variables in map(procfs.environment, procfs.children(proxy)):
            counted = variables.get("MPI_LOCALNRANKS", "").isdecimal()
            if counted and variables.get("PMI_RANK") != inherited:
                return variables
        time.sleep(0.005)
    return {}
