import inspect
import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from typer.main import get_command

from rankpin.cli.app import build_app, main

PLAN = ["rankpin", "plan", "--site", "lumi-g", "-n", "8"]


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield pytest.param((*path, name), command, id=" ".join((*path, name)))


@pytest.mark.parametrize(("path", "command"), list(commands(get_command(build_app([])))))
def test_help_ends_with_an_example_that_can_be_pasted(capsys, monkeypatch, path, command):
    monkeypatch.setenv("COLUMNS", "50")
    with pytest.raises(SystemExit, match="0"):
        main([*path, "--help"])
    body, example = capsys.readouterr().out.split("\nExample:\n")
    assert not re.search(r"<(bool|int|str|float|path|list)", body)
    for line in example.splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        start = words.index("rankpin") + 1
        assert tuple(words[start : start + len(path)]) == path
        command.make_context(path[-1], words[start + len(path) :])  # refuses unknown flags
    assert inspect.cleandoc(command.help).endswith(textwrap.dedent(example).strip())


@pytest.mark.needs("linux")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_disk_is_an_error_message(flags):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PLAN, *flags], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("cannot write the output: No space left on device\n")
    assert "Traceback" not in done.stderr


def test_a_reader_that_leaves_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PLAN, "--json"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "Error" not in done.stderr


def test_a_terminal_without_unicode_still_gets_the_table():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"49-55" in subprocess.check_output([*PLAN, "--explain"], env=environment)


def test_the_c_locale_prints_a_users_words_unchanged():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    plain = subprocess.check_output([*PLAN, "--explain"], env=os.environ | {"PYTHONUTF8": "1"})
    assert not plain.isascii()
    assert subprocess.check_output([*PLAN, "--explain"], env=environment) == plain


def test_an_encoding_with_its_own_error_handler_is_kept():
    environment = os.environ | {"PYTHONIOENCODING": "ascii:backslashreplace"}
    assert subprocess.check_output([*PLAN, "--explain"], env=environment).isascii()


def test_ctrl_c_while_modules_load_is_no_traceback(tmp_path):
    (tmp_path / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    start = "import signal as s, rankpin.cli.main as m; s.signal(s.SIGINT, s.default_int_handler)"
    argv = [sys.executable, "-c", f"{start}; m.main()", "sweep"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "rankpin: interrupted\n")
