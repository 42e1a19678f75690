"""The version check and the error wording that stored nodes and plans share."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rankpin.common.errors import RankpinError

FORMAT = 1

Json = dict[str, Any]


@contextlib.contextmanager
def reading(what: str, document: Json) -> Iterator[None]:
    """Refuse a newer format, and word any missing or mistyped entry as bad input."""
    try:
        if document["format"] != FORMAT:
            raise RankpinError(
                f"this {what} has format {document['format']!r}, but this rankpin reads "
                f"format {FORMAT}; upgrade rankpin"
            )
        yield
    except KeyError as error:
        raise RankpinError(f"not a {what} saved by rankpin: it has no entry {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise RankpinError(f"not a {what} saved by rankpin: {error}") from error
