"""From the text of a script to its commands. Words stay as written until they are expanded."""

import functools
import re

from rankpin.jobs.lint.bash import tree
from rankpin.jobs.lint.bash.tree import NOTHING, Block, Command, Redirect, Word

_BLANKS = re.compile(r"(?:[^\S\n]+|\\\n)*(?:#.*)?")
_COMMENT = re.compile(r"(?<=\s)#.*")
_TOKEN = re.compile(r";;&?|;&|&&|\|[|&]?|[;&()\n]|[^\s;&|()<>]+")
_REDIRECT = re.compile(r"(?:\d*|\{\w+\})(?:<<<|<<-?|<[&>]?|>[>&|]?)(?!\()|&>>?")
_FUNCTION = re.compile(r"function\s+([^\s(){]+)(?:\s*\(\s*\))?|([\w:.+-]+)[ \t]*\([ \t]*\)")
# Recipes in user guides hold placeholders such as <executable>, which bash would refuse.
_PLAIN = re.compile(r"""[^\s;&|()<>'"`$\\]+|<[A-Za-z][\w .-]{0,40}(?<! )>""")
_BROKEN_CONTINUATION = re.compile(r"(?<=\s)\\[ \t]+\n")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>|&]")
_SINGLE_QUOTED = re.compile(r"'[^']*'|\$'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`", re.DOTALL)
_CLOSERS = {'"': '"', "${": "}", "$[": "]", "(": ")"}
_ENDS = {"", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"}


class ShellSyntaxError(Exception):
    def __init__(self, problem: str, position: int) -> None:
        super().__init__(problem)
        self.position = position


def parse(text: str) -> Command:
    return _parse(text)[0]


def data_spans(text: str) -> list[range]:
    """Where a line is neither command nor comment: in here-documents, quotes and after `exit`."""
    return list(_parse(text)[1])


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> tuple[Command, list[range]]:
    parser = _Parser(text, 0)
    try:
        script = parser.block(outermost=True)
    except RecursionError:
        raise ShellSyntaxError("commands are nested too deeply", parser.position) from None
    parser.expect("")
    return script, parser.data


def list_words(text: str) -> list[Word]:
    """The words between the parentheses of an array."""
    parser = _Parser(text, 0)
    words = []
    while parser.skip_lines() and (word := parser.word()):
        words.append(word)
    return words


def end_of(text: str, start: int) -> int:
    """Where the escape, quotation, expansion or single character at `start` ends."""
    if text.startswith("\\", start):
        return min(start + 2, len(text))
    if text.startswith("$((", start):
        return _balanced(text, start + 1, "(")
    if text.startswith(("$(", "<(", ">("), start):
        inner = _Parser(text, start + 2)
        inner.block()
        inner.expect(")")
        return inner.position
    if text.startswith(("'", "$'", "`"), start):
        if quoted := _SINGLE_QUOTED.match(text, start):
            return quoted.end()
        raise ShellSyntaxError("a quote is never closed", start)
    opener = next((each for each in _CLOSERS if text.startswith(each, start)), None)
    return _balanced(text, start, opener) if opener else start + 1


def _balanced(text: str, start: int, opener: str) -> int:
    position = start + len(opener)
    while position < len(text):
        character = text[position]
        if character == _CLOSERS[opener]:
            return position + 1
        nests = "\\`$" if opener == '"' else "\\`$'\"(" if opener == "(" else "\\`$'\""
        if opener == "(" and (comment := _COMMENT.match(text, position)):  # in an array
            position = comment.end()
        elif character in nests and not (opener == '"' and text.startswith("$'", position)):
            position = end_of(text, position)
        else:
            position += 1
    raise ShellSyntaxError(f"{opener} is never closed", start)


def _is_exit(command: Command) -> bool:
    return isinstance(command, tree.Simple) and [w.text for w in command.words[:1]] == ["exit"]


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self.text = text
        self.position = position
        self.awaiting: list[Redirect] = []  # here-documents, which start after this line
        self.data: list[range] = []

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def peek(self) -> str:
        self.match(_BLANKS)
        token = _TOKEN.match(self.text, self.position)
        return token[0] if token else self.text[self.position : self.position + 1]

    def take(self, *tokens: str) -> str:
        token = self.peek()
        if token not in tokens:
            return ""
        self.position += len(token)
        while token == "\n" and self.awaiting:
            self.read_document(self.awaiting.pop(0))
        return token

    def expect(self, token: str) -> None:
        if self.peek() != token:
            raise self.unexpected(token)
        self.take(token)

    def unexpected(self, wanted: str = "") -> ShellSyntaxError:
        token = self.peek()
        found = {"": "end of the script", "\n": "end of the line"}.get(token, repr(token[:40]))
        expected = f"; expected {wanted!r}" if wanted else ""
        return ShellSyntaxError(f"unexpected {found}{expected}", self.position)

    def skip_lines(self) -> str:
        while self.take("\n"):
            pass
        return self.peek()

    def read_document(self, redirect: Redirect) -> None:
        delimiter = re.sub(r"""['"\\]""", "", redirect.target.text)
        indent = "\t*" if redirect.operator.endswith("-") else ""
        last = re.compile(rf"^{indent}{re.escape(delimiter)}$\n?", re.MULTILINE)
        if not (found := last.search(self.text, self.position)):
            problem = f"the here-document never ends; put {delimiter[:40]!r} alone on a line"
            raise ShellSyntaxError(problem, redirect.target.start)
        redirect.document = self.text[self.position : found.start()]
        self.data.append(range(self.position, found.start()))
        self.position = found.end()

    def word(self) -> Word | None:
        self.match(_BLANKS)
        start = self.position
        while self.position < len(self.text):
            if self.match(_PLAIN):
                continue
            if _BROKEN_CONTINUATION.match(self.text, self.position):
                problem = "a space follows the backslash, so the command ends here; remove it"
                raise ShellSyntaxError(problem, self.position)
            here = self.text[self.position : self.position + 2]
            group = here[0] == "(" and self.position > start  # an array, or a pattern's choices
            if group and self.text[self.position - 1] not in "=@+*?!":
                break
            if not (group or here[0] in "'\"`$\\" or here in ("<(", ">(")):
                break
            self.position = end_of(self.text, self.position)
        text = self.text[start : self.position]
        if "\n" in text:
            self.data.append(range(start, self.position))
        return Word(text, start) if text else None

    def required_word(self) -> Word:
        if word := self.word():
            return word
        raise self.unexpected()

    def block(self, closer: str = "", outermost: bool = False) -> Block:
        commands = []
        while self.skip_lines() not in _ENDS:
            command = self.chain()
            commands.append(Block([command], isolated=True) if self.peek() == "&" else command)
            if outermost and _is_exit(commands[-1]):  # bash reads no further, so notes may follow
                self.data.append(range(self.position, len(self.text)))
                self.position = len(self.text)
            if not self.take(";", "&", "\n"):
                break
        if closer:
            self.expect(closer)
        return Block(commands)

    def chain(self) -> Command:
        first, rest = self.pipeline(), []
        while operator := self.take("&&", "||"):
            self.skip_lines()
            rest.append((operator, self.pipeline()))
        return tree.Chain(first, rest) if rest else first

    def pipeline(self) -> Command:
        if self.take("time"):
            self.take("-p")
        if self.take("!"):
            return tree.Not(self.pipeline())
        commands = [self.command()]
        while self.take("|", "|&"):
            self.skip_lines()
            commands.append(self.command())
        return tree.Pipeline(commands) if commands[1:] else commands[0]

    def command(self) -> Command:
        if (compound := self.compound()) is None:
            return self.simple()
        redirected = False
        while self.redirect():
            redirected = True
        return Block([compound], redirected=True) if redirected else compound

    def simple(self) -> Command:
        command = tree.Simple([], [])
        while part := self.redirect() or self.word():
            if isinstance(part, Word):
                command.words.append(part)
            else:
                command.redirects.append(part)
        if not command.words and not command.redirects:
            raise self.unexpected()
        return command

    def redirect(self) -> Redirect | None:
        placeholder = self.peek() == "<" and _PLAIN.match(self.text, self.position)
        if placeholder or not (operator := self.match(_REDIRECT)):
            return None
        redirect = Redirect(operator[0], self.required_word())
        if operator[0].lstrip("0123456789") in ("<<", "<<-"):
            self.awaiting.append(redirect)
        return redirect

    def compound(self) -> Command | None:
        if (expression := self.arithmetic()) is not None:
            return tree.Arithmetic(expression)
        if function := self.match(_FUNCTION):
            self.skip_lines()
            return tree.Function(function[1] or function[2], self.command())
        start = self.position
        match self.take("(", "{", "if", "while", "until", "for", "select", "case", "[["):
            case "(":
                return Block([self.block(")")], isolated=True)
            case "{":
                return self.block("}")
            case "if":
                return self.conditional()
            case "while":
                return tree.While(self.block("do"), self.block("done"), NOTHING)
            case "until":
                return tree.While(tree.Not(self.block("do")), self.block("done"), NOTHING)
            case "for" | "select":
                return self.loop()
            case "case":
                return self.case()
            case "[[":
                return tree.Simple([Word("[[", start), *self.test()], [])
        return None

    def arithmetic(self) -> str | None:
        if self.peek() != "(" or not self.text.startswith("((", self.position):
            return None
        end = end_of(self.text, self.position + 1)
        if not self.text.startswith(")", end):
            return None  # a subshell in a subshell
        start, self.position = self.position, end + 1
        return self.text[start + 2 : end - 1]

    def conditional(self) -> Command:
        condition, then = self.block("then"), self.block()
        if self.take("elif"):
            return tree.If(condition, then, self.conditional())
        self.take("else")
        return tree.If(condition, then, self.block("fi"))

    def loop(self) -> Command:
        if (header := self.arithmetic()) is not None:
            start, condition, step = (tree.Arithmetic(e) for e in f"{header};;".split(";")[:3])
            return Block([start, tree.While(condition, self.loop_body(), step)])
        name = self.required_word()
        self.skip_lines()
        words = list(iter(self.word, None)) if self.take("in") else [Word('"$@"', name.start)]
        return tree.For(name.text, words, self.loop_body())

    def loop_body(self) -> Command:
        self.take(";")
        if self.skip_lines() == "{":
            return self.command()
        self.expect("do")
        return self.block("done")

    def case(self) -> Command:
        case = tree.Case(self.required_word(), [])
        self.skip_lines()
        self.expect("in")
        while self.skip_lines() != "esac":
            self.take("(")
            patterns = [self.required_word()]
            while self.take("|"):
                patterns.append(self.required_word())
            self.expect(")")
            case.arms.append((patterns, self.block()))
            self.take(";;", ";&", ";;&")
        self.expect("esac")
        return case

    def test(self) -> list[Word]:
        words = []
        while self.skip_lines() != "]]":
            operator = self.match(_TEST_OPERATOR)
            words.append(Word(operator[0], operator.start()) if operator else self.required_word())
        self.expect("]]")
        return words
