"""The configuration files, and where each setting in force comes from."""

import os
from collections.abc import Iterator

from rankpin.common.errors import RankpinError
from rankpin.jobs.config.paths import IGNORE_VARIABLE, SITE_VARIABLE, config_files
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.doctor.diagnosis import Diagnosis
from rankpin.jobs.slurm.batch import Job, with_defaults
from rankpin.mapper.topology.loading import load_node

_SUBJECT = "Configuration"


def examine() -> Iterator[Diagnosis]:
    files = config_files(os.environ)
    ignored, named = os.environ.get(IGNORE_VARIABLE), os.environ.get(SITE_VARIABLE)
    if named and not ignored and "site" not in dict(files):
        detail = f"{SITE_VARIABLE} names {named}, which is missing or out of reach"
        yield Diagnosis("Site's file", "warning", detail, "correct the variable, or unset it")
    if not files:
        detail = f"{IGNORE_VARIABLE} is set" if ignored else "no file; `rankpin init` writes one"
        yield Diagnosis(_SUBJECT, "absent", detail)
        return
    try:
        config = load_config()
        with_defaults(Job(), config)
        if topology := config.get("topology"):
            load_node(topology)
    except RankpinError as error:
        yield Diagnosis(_SUBJECT, "problem", str(error), "edit the file, or run `rankpin init`")
        return
    yield Diagnosis(_SUBJECT, "ok", "\n".join(f"{scope}: {path}" for scope, path in files))
    for key, setting in config.settings.items():
        value = " ".join(setting.value) if isinstance(setting.value, list) else setting.value
        yield Diagnosis(f"Setting {key}", "ok", f"{value or 'none'}, from {setting.source}")
