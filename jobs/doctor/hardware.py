"""The node as rankpin reads it, hwloc's GPU back ends, and the CUDA stack."""

import ctypes
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator

from rankpin.common.errors import RankpinError
from rankpin.common.programs import messages_of
from rankpin.jobs.doctor.diagnosis import Diagnosis, installed
from rankpin.mapper.binding.driver import visible_gpus
from rankpin.mapper.topology.live import find_lstopo, live_node

_BACK_ENDS = {"nvidia": ("nvml", "cuda"), "amd": ("rsmi",), "intel": ("levelzero",)}
_VERBOSE = ("env", "HWLOC_COMPONENTS_VERBOSE=1")  # hwloc then names each component it registers
_ONE_CPU = "pu:1"  # a synthetic topology, so that nothing is discovered
_START_PYHWLOC = f"import pyhwloc; pyhwloc.from_synthetic({_ONE_CPU!r}, load=True)"


def examine_node() -> Iterator[Diagnosis]:
    try:
        node = live_node()
    except RankpinError as error:
        yield Diagnosis("Node", "problem", str(error), "describe the node with --topology")
        return
    vendors = Counter(gpu.vendor for gpu in node.gpus)
    counts = {"cores": len(node.cores), "NUMA nodes": len(node.numa), "NICs": len(node.nics)}
    counts |= {f"{vendor} GPUs": count for vendor, count in vendors.items()} or {"GPUs": 0}
    summary = ", ".join(f"{what}: {count}" for what, count in counts.items())
    yield Diagnosis("Node", "ok", f"{summary}; read from {node.source}")
    yield _hwloc(set(vendors))


def _hwloc(vendors: set[str]) -> Diagnosis:
    found = {}
    if version := installed("pyhwloc"):
        found[f"pyhwloc {version}"] = messages_of([*_VERBOSE, sys.executable, "-c", _START_PYHWLOC])
    if lstopo := find_lstopo():
        name = "lstopo " + messages_of([lstopo, "--version"]).rpartition(" ")[2]
        found[name] = messages_of([*_VERBOSE, lstopo, "--input", _ONE_CPU, "--of", "console"])
    if not found:
        fix = "load an hwloc module, or on Python 3.12+: pip install 'rankpin[hwloc]'"
        return Diagnosis("hwloc", "warning", "neither pyhwloc nor lstopo", fix)
    ends = {name: _gpu_back_ends(log) for name, log in found.items()}
    detail = "; ".join(f"{n}, GPU back ends: {', '.join(e) or 'none'}" for n, e in ends.items())
    available = set[str]().union(*ends.values())
    if lacking := [_BACK_ENDS[v][0] for v in vendors if available.isdisjoint(_BACK_ENDS[v])]:
        fix = f"GPUs are mapped from PCI and the driver; for more, use an hwloc with {lacking[0]}"
        return Diagnosis("hwloc", "warning", detail, fix)
    return Diagnosis("hwloc", "ok", detail)


def _gpu_back_ends(log: str) -> list[str]:
    registered = re.findall(r"Registered discovery component `(\w+)'", log)
    return [name for names in _BACK_ENDS.values() for name in names if name in registered]


def examine_cuda() -> Iterator[Diagnosis]:
    version = _driver_version()
    if version is None:
        yield Diagnosis("CUDA driver", "absent", "no libcuda.so.1; sweeps run on the CPU")
        return
    major, gpus = version // 1000, visible_gpus(os.environ)
    detail = f"CUDA {major}.{version % 1000 // 10}, GPUs: {', '.join(gpus or ['none'])}"
    if gpus:
        yield Diagnosis("CUDA driver", "ok", detail)
    else:
        fix = "ask the scheduler for a GPU, and look at CUDA_VISIBLE_DEVICES and nvidia-smi"
        yield Diagnosis("CUDA driver", "warning", detail, fix)
    yield cuda_packages(major)


def cuda_packages(driver_major: int) -> Diagnosis:
    names = ("cupy-cuda12x", "cupy-cuda13x", "cupy", "cuda-bindings", "ml-dtypes", "nvidia-ml-py")
    versions = {name: version for name in names if (version := installed(name))}
    detail = ", ".join(f"{name} {version}" for name, version in versions.items()) or "none"
    cupys = [name for name in versions if name.startswith("cupy")]
    fix = f"pip install 'rankpin[cuda{min(max(driver_major, 12), 13)}]'"
    if len(cupys) > 1 or ("cupy-cuda13x" in cupys and driver_major < 13):
        return Diagnosis(
            "CUDA packages", "problem", detail, f"pip uninstall {' '.join(cupys)}; {fix}"
        )
    if not cupys or len(versions) < 4:
        return Diagnosis("CUDA packages", "warning", detail, f"for the GPU kernels: {fix}")
    return Diagnosis("CUDA packages", "ok", detail)


def _driver_version() -> int | None:
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else version.value
