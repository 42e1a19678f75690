"""Arguments as bash reads them back, unchanged."""

import shlex
from collections.abc import Iterable, Sequence


def shell_words(argv: Iterable[str]) -> str:
    """`argv` on one line of bash, so that no argument can start a command or a directive."""
    return " ".join(map(_shell_word, argv))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escape, word)) + "'"


def _escape(character: str) -> str:
    named = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "'": r"\'", "\\": r"\\"}
    if character in named or character.isprintable():
        return named.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def without_bare_colons(argv: Sequence[str]) -> Sequence[str]:
    """srun and mpiexec take whatever follows the argument `:` for another program."""
    return ["bash", "-c", f"exec -- {shell_words(argv)}"] if ":" in argv else argv
