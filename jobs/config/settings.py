"""Configuration files, laid over one another and under the flags."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankpin.jobs.config.paths import SCOPES, config_files
from rankpin.mapper.request import OPTIONS, Request

_NODE_KEYS = ("site", "topology")


@dataclass(frozen=True)
class Setting:
    value: Any  # None cancels what a weaker file set
    source: str  # the file and line


@dataclass(frozen=True)
class Config:
    """Settings by key. A planner option's key is its name in `Request`."""

    settings: Mapping[str, Setting] = field(default_factory=dict)

    def get(self, key: str, given: Any = None) -> Any:
        """What was `given` on the command line, or else the setting, if there is one."""
        if given is not None or key not in self.settings:
            return given
        return self.settings[key].value

    @property
    def placement(self) -> dict[str, str]:
        return {name: self.get(name) for name in OPTIONS if self.get(name) is not None}

    def request(self, given: Mapping[str, Any]) -> Request:
        """The planner options that were `given` on the command line, over the configured ones."""
        displaced = _displaced_options(given)
        defaults = {name: value for name, value in self.placement.items() if name not in displaced}
        return Request.from_options({**defaults, **given})

    def node(
        self, topology: str | None, site: str | None, partition: str | None = None
    ) -> tuple[str | None, str | None]:
        """`topology` and `site`, or else the configured ones, which describe one partition only."""
        if topology is not None or site is not None or self.is_another_partition(partition):
            return topology, site
        return self.get("topology"), self.get("site")

    def is_another_partition(self, partition: str | None) -> bool:
        return partition is not None and self.get("partition") not in (None, partition)


def load_config(
    environ: Mapping[str, str] = os.environ, scopes: Collection[str] = SCOPES
) -> Config:
    settings: dict[str, Setting] = {}
    for scope, path in config_files(environ):
        if scope not in scopes:
            continue
        stronger = _settings_in(path)
        names_a_node = any(key in stronger for key in _NODE_KEYS)
        partition = Config(stronger).get("partition")
        displaced = _displaced_options(Config(stronger).placement)
        if names_a_node or Config(settings).is_another_partition(partition):
            displaced.update(_NODE_KEYS)
        if "placement" in stronger:
            displaced.update(OPTIONS)
        settings = {key: each for key, each in settings.items() if key not in displaced} | stronger
    return Config(settings)


def _displaced_options(stronger: Mapping[str, Any]) -> set[str]:
    """`policy` and `mpibind` each choose the policy, so either one overrides both."""
    if "mpibind" in stronger:
        return {"policy"}
    return set() if stronger.get("policy", "mpibind").lower() == "mpibind" else {"mpibind"}


def _settings_in(path: str) -> dict[str, Setting]:
    from rankpin.jobs.config.read import read_settings  # without a file, a rank needs no PyYAML

    read = read_settings(Path(path))
    return {key: Setting(value, f"{path}:{line}") for key, (value, line) in read.items()}
