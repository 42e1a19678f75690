"""Getting a rank's variables into Apptainer, which under --cleanenv drops all unprefixed ones.

Affinity and memory policy need no help. This is on the warm path of a rank in a container.
"""

from rankpin.mapper.variables import GPU_FILTERS, YIELDS_TO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PREFIXES = ("APPTAINERENV_", "SINGULARITYENV_")


def forwarded(changes: "Mapping[str, str | None]", environ: "Mapping[str, str]") -> dict[str, str]:
    """Prefixed copies of what rankpin sets, and of the GPU lists that it leaves as they were."""
    lists = {name: environ.get(name) for names in GPU_FILTERS.values() for name in names}
    return {
        prefix + name: value
        for name, value in {**lists, **changes}.items()
        if value is not None and not _users_own(name, environ)
        for prefix in PREFIXES
    }


def _users_own(name: str, environ: "Mapping[str, str]") -> bool:
    """A copy of the host's variable is rather the work of an enclosing `rankpin exec`."""
    return any(
        environ.get(prefix + own, environ.get(own)) != environ.get(own)
        for own in YIELDS_TO.get(name, ())
        for prefix in PREFIXES
    )
