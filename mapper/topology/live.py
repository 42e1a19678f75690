"""This machine: all of its CPUs and memory, and the GPUs that its drivers offer this job."""

import contextlib
import fcntl
import hashlib
import importlib.util
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import cache_directory, write_atomically
from rankpin.common.idlist import parse_ids
from rankpin.common.programs import output_of
from rankpin.mapper.node import Node
from rankpin.mapper.topology.assembly import assemble
from rankpin.mapper.topology.changeable import HWLOC_OVERRIDES, changeable_state
from rankpin.mapper.topology.drivers import identify, may_use
from rankpin.mapper.topology.hwloc_xml import read_xml
from rankpin.mapper.topology.survey import Survey
from rankpin.mapper.topology.sysfs import read, read_sysfs
from rankpin.mapper.variables import GPU_FILTERS

_ROOT = Path("/")
_PATIENCE = 120  # seconds to wait for another rank's discovery

# In a child: importing pyhwloc changes the environment, and its discovery starts CUDA.
_PYHWLOC_EXPORT = """
import sys
from pyhwloc.topology import Topology, TopologyFlags, TypeFilter
with (
    Topology.from_this_system()
    .set_flags(TopologyFlags.INCLUDE_DISALLOWED)
    .set_io_types_filter(TypeFilter.KEEP_IMPORTANT)
) as topology:
    sys.stdout.write(topology.export_xml_buffer(0))
"""
_DEVICE_FILES = ("dev/nvidia[0-9]*", "dev/dri/renderD*")
_GPU_BACK_END = re.compile(r"(nvml|rsmi|ze)\d+")


def live_node() -> Node:
    """Found once per boot: of ranks that start together, one looks and the others wait for it."""
    source = os.environ.get("RANKPIN_TOPOLOGY_SOURCE", "").strip().lower()
    if source and source not in SOURCES:
        raise RankpinError(unknown("RANKPIN_TOPOLOGY_SOURCE", source, SOURCES))
    boot = read(_ROOT / "proc/sys/kernel/random/boot_id")
    folder = cache_directory(f"node-{os.uname().nodename}") if boot else None
    if folder is None:
        return discover(source)
    file = folder / f"{boot}-{_fingerprint(source)}.json"
    if node := _cached(file):
        return node
    with _turn(folder / "lock"):
        if node := _cached(file):
            return node
        node = discover(source)
        with contextlib.suppress(OSError, RankpinError):  # a full disk only costs time
            write_atomically(file, json.dumps(node.to_json()))
            for stale in set(folder.glob("*.json")) - set(folder.glob(f"{boot}-*")):
                stale.unlink()
    return node


def allowed_memories() -> tuple[int, ...] | None:
    listed = re.search(r"Mems_allowed_list:\s*(\S+)", read(_ROOT / "proc/self/status"))
    return parse_ids(listed[1]) if listed else None


def discover(source: str = "", root: Path = _ROOT) -> Node:
    """By the given source, or else by the hwloc that names the GPUs, or any hwloc, or sysfs."""
    environ = _unfiltered(os.environ)
    found: list[Node] = []
    for name in [source] if source else SOURCES:
        if found and name == "sysfs":
            break
        with contextlib.suppress(RankpinError):
            survey = replace(SOURCES[name](root, environ), allowed_cpus=None, allowed_memories=None)
            node = assemble(survey, name)
            names = (each.name for device in survey.devices for each in device.names)
            if not node.gpus or any(map(_GPU_BACK_END.fullmatch, names)):
                found = [node]
                break
            found.append(node)
    if not found:
        raise RankpinError(
            f"{source or 'sysfs'} cannot read this machine; unset RANKPIN_TOPOLOGY_SOURCE,"
            " install hwloc, or give --topology"
        )
    node = identify(found[0], root, environ)
    if node.source != "sysfs" or source:
        return node
    if not read(root / "sys/devices/system/cpu/online"):
        return node.noting("no hwloc and no sysfs: each CPU is taken for a core of one domain")
    return node.noting("no working hwloc (pyhwloc or lstopo) was found, so this comes from sysfs")


def _by_pyhwloc(root: Path, environ: Mapping[str, str]) -> Survey:
    if not importlib.util.find_spec("pyhwloc"):
        raise RankpinError("pyhwloc is not installed")
    xml = output_of([sys.executable, "-P", "-c", _PYHWLOC_EXPORT], environ)
    return read_xml(xml or "")


def _by_lstopo(root: Path, environ: Mapping[str, str]) -> Survey:
    # Every release takes --whole-system, which later ones also call --disallowed.
    xml = output_of([find_lstopo() or "lstopo", "--whole-system", "--of", "xml", "-"], environ)
    return read_xml(xml or "")


SOURCES: dict[str, Callable[[Path, Mapping[str, str]], Survey]] = {
    "pyhwloc": _by_pyhwloc,
    "lstopo": _by_lstopo,
    "sysfs": lambda root, environ: read_sysfs(root),
}


def find_lstopo() -> str | None:
    return shutil.which("lstopo-no-graphics") or shutil.which("lstopo")


def _unfiltered(environ: Mapping[str, str]) -> dict[str, str]:
    """The cache serves every job, so no job's filters or launcher's XML may shape it."""
    hiding = {name for names in GPU_FILTERS.values() for name in names}
    hiding |= set(HWLOC_OVERRIDES)
    return {name: value for name, value in environ.items() if name not in hiding} | {
        "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
    }


def _fingerprint(source: str) -> str:
    state = changeable_state(dict(os.environ), str(_ROOT).rstrip("/"))
    devices = [str(p) for name in _DEVICE_FILES for p in sorted(_ROOT.glob(name)) if may_use(p)]
    tools = (source, sys.prefix, find_lstopo(), os.stat(__file__).st_mtime_ns)
    return hashlib.sha256(repr((state, devices, tools)).encode()).hexdigest()[:16]


def _cached(file: Path) -> Node | None:
    try:
        return Node.from_json(json.loads(read(file)))
    except (ValueError, RankpinError):
        return None


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    """Only saves work: where locks fail, each rank looks for itself and finds the same."""
    with contextlib.ExitStack() as stack:
        deadline = time.monotonic() + _PATIENCE
        with contextlib.suppress(OSError):
            file = stack.enter_context(lock.open("a"))
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.02)
        yield
