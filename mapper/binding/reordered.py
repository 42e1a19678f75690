"""Local ranks under a rank order. Imports nothing, for `rankpin exec`'s sake.

A launcher can be told each rank's node, but numbers a node's ranks in ascending order. So the ranks
get a table, `LAUNCHER:SIZE:ENTRY ENTRY ...`, with an entry for each world rank: its local rank, and
`/SIZE` if its node has another number of ranks.
"""

VARIABLE = "RANKPIN_LOCAL_RANKS"
MAX_LENGTH = 120_000  # Linux passes on no variable of over 128 KiB


def table_of(launcher: str, sizes: list[int], places: list[tuple[int, int]]) -> str:
    """From the ranks of each node, and each world rank's node and local rank."""
    entries = (
        str(local) if sizes[node] == sizes[0] else f"{local}/{sizes[node]}"
        for node, local in places
    )
    return f"{launcher}:{sizes[0]}:{' '.join(entries)}"


def place_in_table(table: str, launcher: str, rank: str, ranks: str) -> tuple[int, int] | None:
    """A world rank's local rank and local size. None if the table is an enclosing launch's."""
    name, _, rest = table.partition(":")
    usual_size, _, rest = rest.partition(":")
    entries = rest.split()
    if name != launcher or ranks != str(len(entries)) or not rank.isdecimal():
        return None
    try:
        local, _, size = entries[int(rank)].partition("/")
        place = int(local), int(size or usual_size)
    except (IndexError, ValueError):
        return None
    return place if 0 <= place[0] < place[1] else None
