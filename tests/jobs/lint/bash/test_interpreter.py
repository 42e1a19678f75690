"""The model of bash is held to bash itself."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.common.shell import shell_words
from rankpin.jobs.lint.bash.context import Context, ExhaustedError
from rankpin.jobs.lint.bash.interpreter import Shell
from rankpin.jobs.lint.bash.sources import Sources
from rankpin.jobs.lint.bash.syntax import ShellSyntaxError, parse
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables

SHOW = "show() { printf '[%s]' \"$@\"; echo; }\n"

SCRIPTS = [
    """a='x  y'; show $a "$a" '$a' \\$a "" ''$a"z" "it's" $'t\\tb\\x41'""",
    'a=; show $a "$a" ${a:-d} ${a-d} "${a:+p}" ${a+p} ${b:=7} $b ${#b}',
    "p=a/b/c.tar.gz; show ${p#*/} ${p##*/} ${p%.*} ${p%%.*} ${p/b/x} ${p//a/} ${p:2:3} ${p: -2}",
    'm=(4 5 "2 3"); m+=(6); m[5]=9; i=1; show ${m[i]} ${m[$i+1]} "${m[@]}" ${#m[@]} $m ${m[-1]}',
    'm=(a b c); show "$(IFS=,; echo "x:${m[*]}")" "${m[@]:1}"',
    'set -- a "b c" d; show "$@" $* "$*" $# "x$@y" "${@:2}"; shift 2; show "$@"; shift; show "$@"',
    "for i in 1 2 3 4; do [ $i = 2 ] && continue; [ $i -ge 4 ] && break; echo $i; done",
    "for ((i = 0; i < 3; i++)); do s+=$(printf '%#x,' $((0xfe << 8 * i))); done; echo ${s%,}",
    "i=0; while (( i < 2 )); do let i+=1; done; until [[ $i -gt 3 ]]; do i=$((i+1)); done; echo $i",
    "show {0..6..2} {3..1} $(seq 2) $(seq -s , 0 8 31) $(seq -s: 2 3) `expr 7 % 4`",
    "for x in 0 3 ab z; do case $x in 0|1) echo low;; [2-5]) echo mid ;; (a*) echo a;; esac; done",
    "f() { local a=in; b=$1; return; echo no; }; a=out; f set; show $a $b",
    'function f { echo "$v"; }; v=1; v=2 f; f; (v=3); v=4 | cat; f',
    "v=1; cat <<EOF\n$v \\$v \"q\" 'r' $((v + 1))\nEOF\ncat <<'EOF'\n$v\nEOF\ncat <<< $v",
    "if false; then echo a; elif ! [ -z x ]; then echo b; else echo c; fi # done",
    "true && false || echo a; false && echo b || echo c; [[ ab == a* && 1 -lt 2 ]] && echo d",
    'echo a \\\n  b#c; eval "x=\\$((1+1))"; export "y=a b"; show $x "$y"; unset x; show "$x"',
    "printf -v m '%x%4s' 85 ''; echo \"$m\" | tr ' ' 0; echo -n a; echo -e 'b\\tc'",
    'echo $(case a in a) echo "it\'s";; esac) "$(echo ")")"; { echo x; exit; }; echo no',
    "echo $((7 / -2)) $((-7 % 3)) $((2 ** 3 ** 2)) $((010 + 2#11)) $((1 << 63)) $[1 ? 2 : 3]",
]


def printed(script, started=None, folder="."):
    start = [].append if started is None else started.append
    shell = Shell(Context(Path(folder), Sources(script)), start, Variables(), ["job"])
    shell.follow(parse(script))
    return "".join(shell.stdout)


def by_bash(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout


@pytest.mark.needs("bash")
@pytest.mark.parametrize("script", SCRIPTS)
def test_prints_what_bash_prints(script):
    assert printed(SHOW + script) == by_bash(SHOW + script) != ""


BINARY = ["+", "-", "*", "&", "|", "^", "<", ">=", "==", "!=", "&&", "||"]
EXPRESSIONS = st.recursive(
    st.integers(0, 2**62).map(str) | st.just("n"),
    lambda inner: (
        st.tuples(inner, st.sampled_from(BINARY), inner).map(" ".join)
        | st.tuples(inner, st.sampled_from(["/ 3", "% 7", "<< 5", ">> 2"])).map(
            lambda pair: f"({' '.join(pair)})"
        )
        | st.tuples(st.sampled_from("-~!"), inner).map(lambda pair: f"{pair[0]}({pair[1]})")
    ),
    max_leaves=8,
)


@pytest.mark.needs("bash")
@settings(max_examples=20)
@given(st.lists(EXPRESSIONS, min_size=10, max_size=10))
def test_arithmetic_agrees_with_bash(expressions):
    script = "n=5\n" + "".join(f"echo $(( {each} ))\n" for each in expressions)
    assert printed(script) == by_bash(script)


@given(st.lists(st.text("a '\"\\$`()#;&|<>*\n\t%é", max_size=8), max_size=4))
def test_quoted_words_are_read_back(words):
    started = []
    printed(shell_words(["app", *words]), started)
    assert [argument.text for argument in started[0].argv] == ["app", *words]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo a${INHERITED}b $(hostname) $((INHERITED + 1))", "a?b ? ?"),
        ("a=1 b=1; if hostname >x; then a=2; else b=1; fi; echo $a $b", "? 1"),
        ("a=1; [ -f x ] || { a=2; exit; }; echo $a", "1"),
        ("n=0; while read line; do n=$((n + 1)); done; echo $n", "?"),
        ("case $HOST in a) v=1;; *) v=2;; esac; echo $v", "?"),
        ("echo ${INHERITED:-4}", "4"),
    ],
)
def test_what_only_running_would_tell_is_unknown(script, expected):
    assert printed(script).replace(UNKNOWN, "?").strip() == expected


def test_files_are_written_only_in_the_model(tmp_path):
    script = "echo v=1 > settings; echo v+=2 >> settings; source settings; echo $v"
    assert printed(script, folder=tmp_path) == "12\n"
    assert not list(tmp_path.iterdir())


def test_endless_work_is_cut_short(monkeypatch):
    assert printed("a=x; for i in {1..99}; do a=$a$a; done; echo ${#a}") == f"{UNKNOWN}\n"
    monkeypatch.setattr("rankpin.jobs.lint.bash.context.MAX_STEPS", 10_000)
    with pytest.raises(ExhaustedError):
        printed(
            "for a in {1..999}; do for b in {1..999}; do break; done; : {1..4000} {1..4000}; done"
        )


@pytest.mark.parametrize(
    "script", ["echo 'a", 'echo "$(a', "if a; then b", "a &&", "a )", "(" * 999]
)
def test_broken_syntax_is_refused(script):
    with pytest.raises(ShellSyntaxError):
        parse(script)
