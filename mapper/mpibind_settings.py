"""mpibind's option string and environment variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import read_text
from rankpin.common.formats import Json
from rankpin.common.idlist import parse_ids

_MAX_FILE_BYTES = 1 << 20
_RESTRICTED_OPTION = {"cpu": "cpus", "mem": "numa"}
# mpibind's Slurm plugin takes these too, but they do not change where a rank goes.
_WITHOUT_EFFECT = ("v", "verbose", "debug", "omp_places", "omp_proc_bind", "visdevs", "master")


@dataclass(frozen=True)
class Settings:
    on: bool = True
    gpu: bool = True  # weigh domains by their GPUs
    greedy: bool = True  # fewer ranks than domains take them all
    smt: int = 0


def parse_settings(text: str) -> Settings:
    """From the text of `srun --mpibind=`, such as `smt:2,gpu:0`."""
    settings: Json = {}
    for item in filter(None, "".join(text.lower().split()).split(",")):
        name, _, value = item.partition(":")
        if name in ("on", "off"):
            settings["on"] = name == "on"
        elif name in ("gpu", "greedy"):
            if value not in ("", "0", "1"):
                raise RankpinError(f"{name} takes 0 or 1, not {value!r}")
            settings[name] = value != "0"
        elif name == "smt":
            if not (value.isdecimal() and len(value) < 4):
                raise RankpinError(f"smt takes a number, as in smt:2, not {value!r}")
            settings[name] = int(value)
        elif name not in _WITHOUT_EFFECT:
            valid = ("on", "off", "gpu", "greedy", "smt", *_WITHOUT_EFFECT)
            raise RankpinError(unknown("mpibind option", name, valid))
    return Settings(**settings)


def inherited_options(environ: Mapping[str, str]) -> Json:
    """The planner options that stand for the variables which mpibind reads."""
    options: Json = {}
    threads = environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if threads.isdecimal() and threads.strip("0"):
        options["threads_per_rank"] = threads
    if restriction := environ.get("MPIBIND_RESTRICT", "").strip():
        kind = environ.get("MPIBIND_RESTRICT_TYPE", "").strip().lower() or "cpu"
        if kind not in _RESTRICTED_OPTION:
            raise RankpinError(unknown("MPIBIND_RESTRICT_TYPE", kind, _RESTRICTED_OPTION))
        options[_RESTRICTED_OPTION[kind]] = _first_list([restriction]) or _listed_in(restriction)
    return options


def _listed_in(file: str) -> tuple[int, ...]:
    problem = "MPIBIND_RESTRICT must be a list such as 0-3,8, or a file with one on a line"
    try:
        ids = _first_list(read_text(Path(file), _MAX_FILE_BYTES).split("\n"))
    except RankpinError as error:
        raise RankpinError(f"{problem}: {error}") from error
    if not ids:
        raise RankpinError(f"{problem}: {file} has none")
    return ids


def _first_list(lines: list[str]) -> tuple[int, ...]:
    for line in lines:
        try:
            if ids := parse_ids(line.partition("#")[0]):
                return ids
        except RankpinError:
            continue
    return ()
