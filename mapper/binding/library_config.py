"""NICs chosen in NCCL's and UCX's configuration files, which a variable of ours would override."""

import contextlib
import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text

_MAX_BYTES = 1 << 20


def library_files(environ: Mapping[str, str]) -> list[str]:
    """Every file that `library_settings` depends on, whether or not it exists."""
    return _nccl_files(environ) + _ucx_files(environ)


def library_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The NIC variables that a file sets, each with that file's name."""
    files = {"NCCL_IB_HCA": _nccl_files(environ), "UCX_NET_DEVICES": _ucx_files(environ)}
    return {name: file for name in files for file in files[name] if _sets(file, name)}


def _nccl_files(environ: Mapping[str, str]) -> list[str]:
    # Older releases ignore NCCL_CONF_FILE, and all take the home directory from the user database.
    homes = [environ.get("HOME", "")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    own = [f"{home}/{name}" for home in homes if home for name in (".nccl.conf", ".rccl.conf")]
    files = [environ.get("NCCL_CONF_FILE", ""), *own, "/etc/nccl.conf", "/etc/rccl.conf"]
    return list(dict.fromkeys(filter(None, files)))


def _ucx_files(environ: Mapping[str, str]) -> list[str]:
    """UCX also reads the `etc` of its own installation, which a module puts on either path."""
    folders = ["/etc/ucx", environ.get("HOME"), environ.get("UCX_CONFIG_DIR"), "."]
    for variable, marker in (("LD_LIBRARY_PATH", "libucs.so.0"), ("PATH", "ucx_info")):
        for folder in environ.get(variable, "").split(":"):
            if os.path.exists(f"{folder}/{marker}"):
                prefix = Path(folder, marker).resolve().parent.parent
                folders += [f"{prefix}/etc", f"{prefix}/etc/ucx"]
    return [f"{folder}/ucx.conf" for folder in dict.fromkeys(folders) if folder]


def _sets(file: str, name: str) -> bool:
    if not os.path.isfile(file):
        return False
    try:
        text = read_text(Path(file), _MAX_BYTES)
    except RankpinError:
        return False  # the library cannot read it either
    return bool(re.search(rf"^[ \t]*{name}[ \t]*[=:]", text, re.MULTILINE))
