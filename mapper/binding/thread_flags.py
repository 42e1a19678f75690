"""Programs that take their thread count on the command line. `rankpin exec` and lint share this.

It is on the warm path, so it imports nothing.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# By how the executable's name starts: the flag before a count of threads, perhaps with the keyword
# among that flag's arguments that the count follows, and what it counts.
# The threads are the `total` where it is given, or else `teams` (default 1) times `each`.
THREAD_FLAGS: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {
    ("gmx", "mdrun"): {("-nt",): "total", ("-ntmpi",): "teams", ("-ntomp",): "each"},
    ("lmp",): {
        ("-pk", "omp"): "total",
        ("-package", "omp"): "total",
        **{(flag, word): "total" for flag in ("-k", "-kokkos") for word in ("t", "threads")},
    },
    ("namd",): {("+p",): "total", ("+ppn",): "total", ("++ppn",): "total"},
    ("",): {("--kokkos-num-threads",): "total", ("--kokkos-threads",): "total"},
}
# GROMACS without MPI divides its CPUs between ranks and threads itself. Given only OMP_NUM_THREADS,
# it starts too many threads or, with a GPU, refuses to run.
_CHOOSE_THEIR_OWN = (("gmx", "mdrun"), ("gmx_d", "mdrun"))


class OwnThreads:
    """The program decides on its threads, so the thread variables must be left alone."""

    def __init__(self, count: int | None, index: int | None) -> None:
        self.count = count  # in one process; None if its flags leave that to the program
        self.index = index  # of the argument that ends with the count, or with a team's


def own_threads(argv: "Sequence[str]") -> OwnThreads | None:
    """None if `argv` leaves threads to the variables. The program may stand behind wrappers."""
    names = [word.rpartition("/")[2] for word in argv]
    for prefixes, flags in THREAD_FLAGS.items():
        start = next((at for at, name in enumerate(names) if name.startswith(prefixes)), None)
        if start is None or not (given := _counts(argv, start + 1, flags)):
            continue
        if "total" in given:
            return OwnThreads(*given["total"])
        if "each" in given:
            teams, (each, index) = given.get("teams", (1, 0))[0], given["each"]
            return OwnThreads(teams * each, index)
        return OwnThreads(None, None)
    words = tuple(name for name in names if not name.startswith("-"))
    chooses = any(words[at : at + 2] in _CHOOSE_THEIR_OWN for at in range(len(words)))
    return OwnThreads(None, None) if chooses else None


def _counts(
    argv: "Sequence[str]", start: int, flags: dict[tuple[str, ...], str]
) -> dict[str, tuple[int, int]]:
    """By what it counts, each count and its index. 0 asks for the default, so it is no count."""
    given, flag = {}, ""
    for index in range(start, len(argv)):
        if argv[index].startswith("-"):
            flag = argv[index]
        stem = argv[index].rstrip("0123456789")
        digits = argv[index][len(stem) :]
        if not 0 < len(digits) < 9 or int(digits) == 0:
            continue
        if stem:  # +p8 or --threads=8
            role = flags.get((stem.removesuffix("="),)) if stem[0] in "+-" else None
        else:
            role = flags.get((flag, argv[index - 1])) or flags.get((argv[index - 1],))
        if role:
            given[role] = int(digits), index
    return given


def words_of(argv: "Sequence[str]") -> list[str]:
    """With the command line of a `bash -c` taken apart too, as far as spaces tell."""
    return " ".join(argv).replace(";", " ").split()
