"""The compile cache and the tuner's store, under what a shared file system does to them."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.runtime import compiler, winners
from rankpin.kernels.runtime.dtypes import BF16, FP32
from rankpin.kernels.runtime.winners import TuningKey, save_winner, stored_winner

needs_nvrtc = pytest.mark.needs("module:cuda.bindings")

SOURCE = split_k.source(FP32, BF16)
KEY = TuningKey("gemm 1x64x64x64", "a GPU", "NVRTC 13.0", "digest")
LEGAL = [HopperConfig(64, 64), HopperConfig(128, 256, 2, 1)]
RANK = f"""
import hashlib, os, signal, sys, time
from rankpin.kernels.runtime import compiler
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.runtime.compiler import Source, cubin_of
from rankpin.kernels.runtime.winners import TuningKey, save_winner
if "die" in sys.argv:
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
if "tune" in sys.argv:
    save_winner({KEY!r}, {LEGAL[1]!r}, 1.0)
if "count" in sys.argv:
    def slowly(*arguments, real=compiler.compile_source):
        print("compiled", file=sys.stderr)
        time.sleep(1)
        return real(*arguments)
    compiler.compile_source = slowly
if "compile" in sys.argv:
    print(hashlib.sha256(cubin_of({SOURCE!r}, "sm_90a")).hexdigest())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKPIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    winners._entries.cache_clear()
    yield tmp_path / "cache"
    winners._entries.cache_clear()


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], compiler.compile_source
    monkeypatch.setattr(compiler, "compile_source", lambda *each: calls.append(each) or real(*each))
    return calls


def cubin():
    return compiler.cubin_of(SOURCE, "sm_90a")


def winner(key=KEY):
    return stored_winner(key, LEGAL)


def start_rank(*actions):
    argv = [sys.executable, "-c", RANK, *actions]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@needs_nvrtc
def test_a_kernel_is_compiled_once_for_each_architecture(compiles):
    assert cubin() == cubin() != compiler.cubin_of(SOURCE, "sm_80")
    assert len(compiles) == 2


@needs_nvrtc
def test_ranks_that_race_compile_once_and_leave_one_entry(cache):
    ranks = [start_rank("tune", "compile", "count") for _ in range(6)]
    digests, messages = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert (len(set(digests)), b"".join(messages)) == (1, b"compiled\n")
    assert [rank.returncode for rank in ranks] == [0] * 6
    assert [len(list(folder.iterdir())) for folder in cache.iterdir()] == [1, 1]
    assert winner() == LEGAL[1]


@needs_nvrtc
def test_a_kill_in_mid_write_leaves_the_earlier_state(compiles):
    save_winner(KEY, LEGAL[0], 2.0)
    for action in ("tune", "compile"):
        with start_rank(action, "die") as rank:
            assert rank.wait() == -signal.SIGKILL
    assert winner() == LEGAL[0]
    assert cubin().startswith(b"\x7fELF")
    assert len(compiles) == 1


@needs_nvrtc
@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-9], lambda b: b[:99] + b[100:]])
def test_a_damaged_kernel_is_compiled_again_and_replaced(cache, compiles, damage):
    whole = cubin()
    (entry,) = (cache / "cubins").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cubin() == cubin() == whole
    assert len(compiles) == 2


@needs_nvrtc
def test_a_cache_that_cannot_be_made_moves_to_a_temporary_folder(cache, compiles):
    cache.write_text("in the way, even of root")
    save_winner(KEY, LEGAL[1], 1.0)
    assert winner() == LEGAL[1]
    assert cubin() == cubin()
    assert len(compiles) == 1


@needs_nvrtc
def test_a_home_that_has_become_read_only_is_still_read(cache, compiles, monkeypatch):
    save_winner(KEY, LEGAL[1], 1.0)
    cubin()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions would not stop root
    assert winner() == LEGAL[1]
    cubin()
    assert len(compiles) == 1
    assert not save_winner(KEY, LEGAL[0], 0.5).is_relative_to(cache)
    assert winner() == LEGAL[0]


@needs_nvrtc
@pytest.mark.parametrize(("mode", "is_used"), [(0o555, True), (0o777, False)])
def test_a_sites_cache_is_used_unless_anyone_may_write_to_it(
    tmp_path, monkeypatch, capsys, compiles, mode, is_used
):
    (folder := tmp_path / "site/cubins").mkdir(parents=True)
    compiler.compile_into(folder, "sm_90a", SOURCE)
    folder.chmod(mode)
    monkeypatch.setenv(compiler.SITE_CACHE, f"{tmp_path / 'missing'}:{folder.parent}")
    cubin()
    warnings = capsys.readouterr().err
    assert len(compiles) == (1 if is_used else 2)
    assert ("anyone may write" in warnings) != is_used
    assert "missing/cubins: No such file" in warnings


@pytest.mark.parametrize("field", ["problem", "gpu"])
def test_a_winner_holds_only_for_its_own_problem_and_gpu(field):
    save_winner(KEY, LEGAL[1], 1.0)
    assert winner(dataclasses.replace(KEY, **{field: "another"})) is None


@pytest.mark.parametrize("field", ["compiler", "source"])
def test_a_winner_outlasts_its_kernel_until_that_is_tuned_again(field):
    later = dataclasses.replace(KEY, **{field: "another"})
    save_winner(KEY, LEGAL[1], 1.0)
    assert winner(later) == LEGAL[1]
    save_winner(later, LEGAL[0], 1.0)
    assert (winner(KEY), winner(later)) == (LEGAL[1], LEGAL[0])


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"format": 1, "confi',
        "[]",
        "[" * 10**5,
        json.dumps({"format": 2, **vars(KEY), "configuration": vars(LEGAL[1])}),
        json.dumps({"format": 1, **vars(KEY), "configuration": vars(HopperConfig(64, 7))}),
    ],
    ids=["empty", "cut", "foreign", "deep", "newer", "illegal"],
)
def test_an_unusable_winner_is_ignored(content):
    save_winner(KEY, LEGAL[1], 1.0).write_text(content)
    assert winner() is None


def test_a_changed_header_changes_the_digest_of_those_that_include_it(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "HEADERS", tmp_path)
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"\n')
    digests = set()
    for text in ("// one", "// two"):
        (tmp_path / "inner.cuh").write_text(text)
        digests.add(compiler.source_digest("outer.cuh"))
        compiler.source_digest.cache_clear()
    assert len(digests) == 2
