"""Compiling a kernel without a GPU, and reading what came out."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from rankpin.kernels.runtime.compiler import compile_source
from rankpin.kernels.runtime.device import ON_PAPER

H100 = ON_PAPER["sm_90"]
PORTABLE_DEVICES = [ON_PAPER[f"sm_{capability}"] for capability in (80, 89, 100, 120)]


def nvdisasm():
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    found = [path for folder in folders for path in Path(folder).glob("*/bin/nvdisasm")]
    return next(iter(found), None) or shutil.which("nvdisasm")


def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([nvdisasm(), "-c", file.name], text=True)


def clean_opcodes(source, architecture):
    """The opcodes in the kernel, which must compile without a spill or any message.

    ptxas only logs it, and carries on, when it serialises wgmma or ignores setmaxnreg.
    """
    if not nvdisasm():
        pytest.fail("nvdisasm is missing; install the nvidia-cuda-nvdisasm wheel")
    binary = compile_source(source, architecture)
    assert binary.log == ""
    opcodes = set(
        re.findall(r"\*/\s+(?:@!?U?P\d+\s+)?([A-Z][A-Z0-9_]+)", disassemble(binary.cubin))
    )
    assert not opcodes & {"STL", "LDL"}
    return opcodes
