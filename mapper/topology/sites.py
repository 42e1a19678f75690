"""Known machines: those that ship with rankpin, and a centre's own on RANKPIN_SITE_PATH."""

import os
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown

_SHIPPED = Path(__file__).with_name("presets")
_SUFFIXES = (".yaml", ".yml", ".xml", ".xml.gz", ".json")


def known_sites() -> dict[str, Path]:
    """Each site's file, by name. The first folder that has a name wins; rankpin's comes last."""
    folders = filter(None, os.environ.get("RANKPIN_SITE_PATH", "").split(os.pathsep))
    sites: dict[str, Path] = {}
    for folder in (*map(Path, folders), _SHIPPED):
        for suffix in _SUFFIXES:
            for file in folder.glob(f"[!.]*{suffix}"):
                sites.setdefault(_spelling(file.name.removesuffix(suffix)), file)
    return dict(sorted(sites.items()))


def site_file(name: str) -> Path:
    sites = known_sites()
    if _spelling(name) not in sites:
        raise RankpinError(unknown("site", name, sites))
    return sites[_spelling(name)]


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-").replace(" ", "-")
