"""Lock files cut from real solves, and programs that answer as a site's would.

Each lock keeps a few packages of its environment, with the fields that rankpin reads, short hashes
and /usr for every external's path.
"""

import json
from pathlib import Path

LOCKS = Path(__file__).with_name("locks")

GCC = "gcc (GCC) {}\nCopyright (C) 2024 Free Software Foundation, Inc."
OPEN_MPI = "mpiexec (Open MPI) {}\n\nReport bugs to https://www.open-mpi.org/community/help/"
HYDRA = "HYDRA build details:\n    Version:                                 {}"


def document(name):
    return json.loads((LOCKS / f"{name}.json").read_text())


def spec(document, name):
    return next(spec for spec in document["concrete_specs"].values() if spec["name"] == name)


def save(document, directory):
    directory.mkdir(exist_ok=True)
    (directory / "spack.lock").write_text(json.dumps(document))
    return directory / "spack.lock"


class FakeSite:
    """A prefix whose bin is all of PATH."""

    def __init__(self, prefix):
        self.prefix = prefix
        (prefix / "bin").mkdir(parents=True)

    def script(self, name, body):
        (path := self.prefix / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def program(self, name, output=""):
        self.script(name, f"echo '{output}'")

    def gcc(self, version, suffix=""):
        self.program(f"gcc{suffix}", GCC.format(version))
        self.program(f"g++{suffix}")

    def nvidia(self, capability, driver):
        banner = f"| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: {driver}  |"
        self.script("nvidia-smi", f"[ $# = 0 ] && echo '{banner}' || echo {capability}")
