"""Splitting the arguments of `rankpin exec`. This is on the warm path, so it imports nothing."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# Every other flag takes a value.
SWITCHES = ("--strict", "--mps", "--no-defaults", "--gpu-local", "--equal", "--all-gpus-visible")


def scan(arguments: "Sequence[str]") -> tuple[list[tuple[str, str]], list[str]]:
    """Each flag with its value, which for a switch is `yes`, and then the program."""
    flags: list[tuple[str, str]] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        if not word.startswith("-"):
            return flags, [word, *words]
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        else:  # -c 4, -c4 or -c=4
            name, joined, value = word[:2], word[2:], word[2:].removeprefix("=")
        if not joined:
            value = "yes" if name in SWITCHES else next(words, "")
        flags.append((name, value))
    return flags, list(words)
