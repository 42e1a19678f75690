import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.common.files import (
    cache_directory,
    cache_folders,
    decode,
    read_text,
    write_atomically,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert decode(f"Jülich{newline}b{newline}".encode(encoding)) == "Jülich\nb\n"


def test_an_endless_file_is_refused():
    with pytest.raises(RankpinError, match="limit of 1 MiB"):
        read_text(Path("/dev/zero"), 1 << 20)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "record"
    write_atomically(path, "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(RankpinError, match="No space left"):
        write_atomically(path, "new")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("record", "old")]


def test_writing_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_atomically(tmp_path / "link", "text")
    assert (tmp_path / "target").read_text() == "text"


def test_an_unusable_home_falls_back_to_a_private_folder_only(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKPIN_CACHE", "/proc/nowhere")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = cache_directory("cubins")
    assert folder.parent == tmp_path
    folder.chmod(0o777)
    assert cache_directory("cubins") is None


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
def test_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode()) == text


@given(st.text("abc -#\n'éüß–€"))
def test_windows_text_is_never_taken_for_another_encoding(text):
    assert decode(f"# {text}é \n".encode("cp1252")) == f"# {text}é \n"


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "private.csv").touch(0o600)
    write_atomically(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("inner", [".", "cubins"])
@pytest.mark.parametrize(
    ("mode", "owner", "group"),
    [
        (0o777, -1, -1),
        (0o1777, -1, -1),
        pytest.param(0o775, -1, 4321, marks=pytest.mark.needs("root")),
        pytest.param(0o755, 4321, -1, marks=pytest.mark.needs("root")),
    ],
)
def test_a_cache_that_others_own_or_can_write_is_ignored_with_one_warning(
    tmp_path, monkeypatch, capsys, inner, mode, owner, group
):
    root = tmp_path / "cache"
    monkeypatch.setenv("RANKPIN_CACHE", str(root))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (cache_directory("cubins") / "entry").write_text("theirs")
    assert [(each / "entry").read_bytes() for each in cache_folders("cubins")] == [b"theirs"]
    os.chown(root / inner, owner, group)
    (root / inner).chmod(mode)
    assert not any((each / "entry").exists() for each in cache_folders("cubins"))
    assert cache_directory("cubins").parent == tmp_path
    assert capsys.readouterr().err.count("ignoring the cache") == 1
