"""Where configuration files are. `rankpin exec` asks on every rank, so this imports nothing new."""

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SCOPES = ("site", "user", "project")  # each overrides those before it
PROJECT_FILE = ".rankpin.yaml"
IGNORE_VARIABLE = "RANKPIN_NO_CONFIG"
SITE_VARIABLE = "RANKPIN_SITE_CONFIG"


def config_path(scope: str, environ: "Mapping[str, str]") -> str:
    """Where a scope's file is read from, whether or not it is there."""
    if scope == "site":
        return environ.get(SITE_VARIABLE) or "/etc/rankpin/config.yaml"
    if scope == "user":
        home = environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return f"{home}/rankpin/config.yaml"
    return _nearest_project_file() or PROJECT_FILE


def config_files(environ: "Mapping[str, str]") -> list[tuple[str, str]]:
    """The scope and path of each file that applies, the weakest first."""
    if environ.get(IGNORE_VARIABLE):
        return []
    paths = ((scope, config_path(scope, environ)) for scope in SCOPES)
    return [(scope, path) for scope, path in paths if os.path.exists(path) and path != PROJECT_FILE]


def _nearest_project_file() -> str | None:
    """A folder that anyone may write in, such as /tmp, counts for its file's owner alone."""
    try:
        folder = os.getcwd()
        while True:
            path = os.path.join(folder, PROJECT_FILE)
            if os.path.exists(path):
                is_public = os.stat(folder).st_mode & stat.S_IWOTH
                return None if is_public and os.stat(path).st_uid != os.getuid() else path
            if folder == "/":
                return None
            folder = os.path.dirname(folder)
    except OSError:
        return None  # the working directory has been removed
