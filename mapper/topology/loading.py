"""One way in for every form that a node can be given in. The content decides, not the name."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import decode, read_bytes
from rankpin.common.formats import Json
from rankpin.mapper.node import Node
from rankpin.mapper.topology.assembly import assemble
from rankpin.mapper.topology.hwloc_xml import read_xml
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.topology.sites import known_sites, site_file
from rankpin.mapper.topology.synthetic import is_synthetic, read_synthetic

MAX_BYTES = 16 << 20

_GZIP = b"\x1f\x8b"
_LEADING_REMARKS = re.compile(r"(?:\s*+#.*+)*+\s*+")
_LISTS_CORES = re.compile(r'"cores"\s*+:\s*+\[')
_HAS_A_KEY = re.compile(r"^[ \t{]*+[\"']?\w++[\"']?[ \t]*+:", re.MULTILINE)
# What people paste in place of a topology, by a line that each tool prints.
_OTHER_OUTPUT = {
    "lscpu": r'(Thread\(s\) per core|On-line CPU\(s\) list):|# CPU,Core|CPU +NODE +SOCKET|"lscpu":',
    "numactl -H": r"available: \d+ nodes?|node \d+ cpus:",
    "lstopo as text": r"Machine \(\d+\w+( total)?\)",
    "nvidia-smi topo -m": r"(\x1b\[4m)?GPU0\s.*CPU Affinity",
    "cat /proc/cpuinfo": r"processor\t+: \d",
}


def load_node(topology: str | os.PathLike[str] | None = None, *, site: str | None = None) -> Node:
    """A node from `topology` or a known `site`, or else this machine as this process may use it.

    `topology` is an hwloc XML export, a YAML description or a saved node, any of them gzipped;
    `-` for standard input; or an hwloc synthetic string.
    """
    if site is not None:
        if topology is not None:
            raise RankpinError("--topology and --site each name a node; give only one")
        topology = site_file(site)
    if topology is None:
        return _this_job(os.environ)
    name = os.fspath(topology)
    if name == "-":
        return read_node(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    if not os.path.exists(name):
        if is_synthetic(name):
            return read_node(os.fsencode(name), f"the synthetic string {name[:80]!r}")
        if name in known_sites():
            raise RankpinError(f"there is no file {name}; for the site, give --site {name}")
    return read_node(read_bytes(Path(name), MAX_BYTES), name)


def read_node(data: bytes, source: str) -> Node:
    """`source` names the data in errors, and in the node."""
    try:
        text = _text(data)
        start = _LEADING_REMARKS.match(text)
        body = text[start.end() :] if start else text
        if body.startswith("<"):
            lines_before = "\n" * text.count("\n", 0, len(text) - len(body))
            return assemble(read_xml(lines_before + body), source)
        if saved := _saved_node(body):
            return Node.from_json(saved)
        _refuse_other_output(text)
        if is_synthetic(body):
            return assemble(read_synthetic(body), source)
        if not _HAS_A_KEY.search(body):
            raise RankpinError(
                f"it is {'not hwloc XML or a node description' if body else 'empty'};"
                " export the node with `lstopo node.xml`"
            )
    except RankpinError as error:
        raise RankpinError(f"{source}: {error}") from error
    return _described(text, source)


def _text(data: bytes) -> str:
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise RankpinError(f"the gzip data is damaged ({error}); copy it again") from error
    if len(data) > MAX_BYTES:
        raise RankpinError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return decode(data)


def _refuse_other_output(text: str) -> None:
    for tool, line in _OTHER_OUTPUT.items():
        if re.search(rf"^[ \t]*+(?:{line})", text[:8192], re.MULTILINE):
            raise RankpinError(
                f"this is the output of {tool}, which leaves out too much of the node; run"
                " `lstopo node.xml` or `rankpin topo --save node.json` there, and give that file"
            )


def _saved_node(text: str) -> Json | None:
    """A description may be JSON too, but it counts its cores where a saved node lists them."""
    if not text.startswith("{"):
        return None
    try:
        document: Json = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not _LISTS_CORES.search(text):
            return None  # YAML's flow style allows more than JSON
        raise RankpinError(f"not JSON ({error}); save it again with rankpin topo --json") from error
    return document if "off_limits" in document or isinstance(document.get("cores"), list) else None


def _described(text: str, source: str) -> Node:
    # PyYAML is a third-party import, which a rank on the live node must not pay for.
    from rankpin.common import yamlfile
    from rankpin.mapper.topology.description import read_description

    if len(text) > yamlfile.MAX_BYTES:
        raise RankpinError(f"{source} is past a description's limit of {yamlfile.MAX_BYTES} bytes")
    return read_description(yamlfile.parse(text, source))


def _this_job(environ: Mapping[str, str]) -> Node:
    from rankpin.mapper.topology.live import allowed_memories, live_node

    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else None
    return narrow(live_node(), cpus=cpus, mems=allowed_memories(), environ=environ)
