"""A private CUDA MPS daemon for the ranks of a node that share GPUs.

The first rank starts it, with a detached keeper (python -m THIS FOLDER) that stops it once every
rank has ended. Its pipes are in a folder of its own, so it needs no root and no compute mode.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.errors import RankpinError

CONTROL = "nvidia-cuda-mps-control"
PIPES_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"

# A scheduler ends all that a step started, so no daemon may serve two.
_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME", "FLUX_JOB_ID", "PALS_APID")
_LAUNCH = (*_STEP, "PBS_JOBID", "RANKPIN_LAUNCH")
# The daemon is no rank, and must not look like one to `rankpin check`.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "PYTHON", "HOME", "CUDA_", "RANKPIN_LAUNCH")
_SIGNALS_FOR_RANKS = (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.05


def join(gpus: Mapping[str, str], environ: Mapping[str, str]) -> str:
    """Have this launch's daemon for `gpus` run until this process ends. Returns its folder.

    `gpus` has CUDA's name for each by its physical one, since cgroups may number all of them 0.
    """
    if not shutil.which(CONTROL, path=environ.get("PATH")):
        raise RankpinError(
            f"--mps needs {CONTROL}, which comes with NVIDIA's driver but is not on PATH on"
            f" {os.uname().nodename}; add its folder to PATH, or drop --mps"
        )
    key = ascii((gpus, [environ.get(name) for name in _LAUNCH]))
    # Not in $TMPDIR: a socket's path holds only 107 bytes, and the folder must be on this node.
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    folder = Path(f"/tmp/rankpin-mps-{os.getuid()}-{digest}")
    try:
        with _locked(folder):
            _register(folder, "rank", os.getpid())
            if not _running(folder, "keeper"):
                _start(folder, ",".join(gpus.values()), environ)
    except OSError as error:
        raise RankpinError(f"cannot start MPS in {folder}: {error.strerror}") from error
    return str(folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make `folder` and hold it. A keeper may be removing it meanwhile."""
    while True:
        folder.mkdir(mode=0o700, exist_ok=True)
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        try:
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise PermissionError(0, "it is another user's")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat()):
                yield
                return
        finally:
            os.close(descriptor)


def _register(folder: Path, role: str, pid: int) -> None:
    (folder / f"{role}-{pid}-{procfs.start_time(pid)}").touch()


def _running(folder: Path, role: str) -> bool:
    entries = (file.name.split("-") for file in folder.glob(f"{role}-*"))
    return any(procfs.start_time(int(pid)) == started for _, pid, started in entries)


def _start(folder: Path, devices: str, environ: Mapping[str, str]) -> None:
    variables = {name: value for name, value in environ.items() if name.startswith(_INHERITED)}
    variables |= {"CUDA_VISIBLE_DEVICES": devices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    variables |= {PIPES_VARIABLE: str(folder)}
    variables.setdefault("CUDA_MPS_LOG_DIRECTORY", str(folder))
    # To a file: a launcher waits for whoever holds its ranks' pipes.
    with (folder / "start.log").open("w+", errors="replace") as log:
        keeper = (sys.executable, "-P", "-m", __spec__.name, folder)
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        if subprocess.call(keeper, env=variables, start_new_session=True, **streams):  # type: ignore[arg-type]
            log.seek(0)
            said = " ".join(log.read().split()) or "it gave no reason"
            shutil.rmtree(folder, ignore_errors=True)
            raise RankpinError(f"the MPS daemon did not start ({said}); drop --mps to do without")


def _keep(folder: Path) -> None:
    """Exits once the daemon is up, leaving a child that stops it after the last rank."""
    for number in _SIGNALS_FOR_RANKS:
        signal.signal(number, signal.SIG_IGN)  # the daemon inherits this
    if status := subprocess.call([CONTROL, "-d"], timeout=_ANSWER_SECONDS):
        sys.exit(status)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the ranks are about to end too
    if child := os.fork():
        _register(folder, "keeper", child)
        return
    while folder.exists():
        time.sleep(_POLL_SECONDS)
        if _running(folder, "rank"):
            continue
        with _locked(folder):
            if not _running(folder, "rank"):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    subprocess.run([CONTROL], input=b"quit\n", timeout=_ANSWER_SECONDS)
                shutil.rmtree(folder, ignore_errors=True)
                return


if __name__ == "__main__":
    _keep(Path(sys.argv[1]))
