import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec import cache
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.execute import locate
from rankpin.jobs.exec.scan import SWITCHES
from rankpin.mapper.node import Nic
from rankpin.mapper.request import OPTIONS, Request, flag
from rankpin.mapper.topology.changeable import changeable_state
from tests.jobs.ranks import as_rank, cpus_of, environment, run, said

pytestmark = pytest.mark.needs("linux")

# Has the kernel refuse set_mempolicy, as a container's seccomp profile does, then runs a program.
DENY = """
import ctypes, os, struct, sys
from rankpin.mapper.binding.mempolicy import SYSTEM_CALLS
number = SYSTEM_CALLS[os.uname().machine]["set_mempolicy"]
load, jump_if_equal, give, eperm, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
rules = [(load, 0, 0, 0), (jump_if_equal, 0, 1, number), (give, 0, 0, eperm), (give, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
no_new_privileges, seccomp, prctl = 38, 22, ctypes.CDLL(None).prctl
assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
assert prctl(seccomp, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


def imports(*argv, env=None):
    log = run(sys.executable, "-X", "importtime", *argv, env=env).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()[1:]}


@pytest.mark.needs("gcc")
def test_a_rank_is_bound_silently_and_alike_when_cold_and_warm(crossed, probe):
    for index in (0, 1, 0, 1):
        done = run(*crossed.exec, probe, env=as_rank(index))
        [seen] = said(done)
        assert cpus_of([seen]) == [crossed.cpus()[index]]
        assert (seen["policy"], seen["gpus"], done.stderr) == (1, ("0,1", "2,3")[index], "")


@pytest.mark.needs("gcc")
def test_threads_are_pinned_only_for_an_executable_that_links_openmp(crossed, probe):
    [seen] = said(run(*crossed.exec, probe))
    assert sorted(seen["threads"]) == sorted(map(list, crossed.cpus()))
    assert "OMP_PLACES" not in environment(run(*crossed.exec, "env", "-0"))


def test_the_program_inherits_nothing_but_the_plan(crossed):
    given = {"PATH": os.environ["PATH"], "RANKPIN_CACHE": os.environ["RANKPIN_CACHE"]}
    given |= {"ODD": "a\n\udcff=b", "PYTHONDONTWRITEBYTECODE": "1"}
    reading = {"capture_output": True, "errors": "surrogateescape"}
    seen = environment(subprocess.run([*crossed.exec, "env", "-0"], env=given, **reading))
    assert seen == given | json.loads(seen["RANKPIN_PLAN"])["env"] | {
        "RANKPIN_PLAN": seen["RANKPIN_PLAN"]
    }


def test_signals_and_open_files_are_as_without_rankpin(crossed):
    for look in (("grep", "^Sig[IB]", "/proc/self/status"), ("ls", "/proc/self/fd")):
        assert run("nohup", *crossed.exec, *look).stdout == run("nohup", *look).stdout


def test_streams_arguments_and_status_are_the_programs(crossed):
    script = 'cat; printf "[%s]" "$@" >&2; exit 7'
    done = run(*crossed.exec, "sh", "-c", script, "sh", "--help", "--", "", "$(a b)", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in", "[--help][--][][$(a b)]")
    assert run(*crossed.exec, "sh", "-c", "kill $$").returncode == -signal.SIGTERM


def test_a_script_with_no_interpreter_line_runs_as_in_a_shell(crossed, tmp_path):
    (tmp_path / "plain").write_text('echo "$1"')
    (tmp_path / "plain").chmod(0o755)
    assert run(*crossed.exec, tmp_path / "plain", "hello").stdout == "hello\n"


def test_a_denied_policy_warns_once_a_node_or_fails_when_strict(crossed):
    denied = (sys.executable, "-c", DENY, "rankpin", "exec", crossed.flag)
    first, second = (run(*denied, "env", "-0", env=as_rank(index)) for index in range(2))
    assert (first.returncode, second.returncode, second.stderr) == (0, 0, "")
    [warning] = first.stderr.splitlines()
    assert "memory policy was denied" in warning
    assert "denied" in environment(second)["RANKPIN_DENIED"]
    strict = run(*denied, "--strict", "echo", "ran", env=as_rank(1))
    assert (strict.returncode, strict.stdout) == (2, "")


def test_a_warm_start_imports_no_heavy_module_and_a_cold_one_no_third_party():
    start = ("-c", "from rankpin.cli.main import main; main()", "exec", "--memory=bind", "true")
    bare = imports("-c", "pass")
    run("rankpin", "exec", "true")  # caches the node
    cold_start, warm_start = (imports(*start) - bare for _ in range(2))
    assert "rankpin.mapper.planner.planning" in cold_start
    assert cold_start.isdisjoint({"typer", "rich", "yaml", "numpy", "pyhwloc", "mpi4py"})
    added = {name for name in warm_start if not name.startswith("rankpin")}
    assert added <= {"_ctypes", "errno"}


def test_the_cache_follows_variables_cpus_and_files(crossed, tmp_path):
    def planned(*before, **env):
        done = run(*before, "rankpin", "exec", "--topology", file, "env", "-0", env=env)
        return json.loads(environment(done)["RANKPIN_PLAN"])

    file, [cpu] = tmp_path / "node.json", crossed.cpus()[0]
    file.write_text(crossed.file.read_text())
    assert len(planned()["gpus"]) == 4
    assert len(planned(CUDA_VISIBLE_DEVICES="3")["gpus"]) == 1
    assert planned("taskset", "-c", cpu)["cpus"] == [cpu]
    file.write_text(json.dumps(crossed.node.to_json() | {"gpus": []}))
    assert planned()["gpus"] == []


def test_a_damaged_or_unwritable_cache_only_costs_time(crossed, tmp_path):
    cache = {"RANKPIN_CACHE": str(tmp_path)}
    expected = run(*crossed.exec, "env", env=cache).stdout
    [entry] = tmp_path.glob("bindings-*/*")
    entry.write_bytes(entry.read_bytes()[:50])
    assert run(*crossed.exec, "env", env=cache).stdout == expected
    done = run(*crossed.exec, "true", env={"RANKPIN_CACHE": "/proc/none"})
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-program"], "'no-such-program' on"),
        (["--slots", "0", "true"], "--slots must be a whole number"),
        (["--slots=2", "--group=2", "true"], "take no --group"),
        (["--group=2"], "no program to run"),
        (["--group=2 -- a", "b"], "none runs b"),
        (["--group=-c 1", "true"], "its first word"),
        (["--group=2 -- 'a", "true"], "no closing quotation"),
        (["--group=2 --mps", "true"], "holds for all groups"),
        (["--group=2 --cores 1", "true"], "unknown option '--cores'"),
        (["--cpus", "9999", "true"], "9999"),
        (["--memory", "fast", "true"], "--memory: unknown value 'fast'"),
        (["--topology", "/no/node.xml", "true"], "/no/node.xml"),
        (["--", "rankpin", "exec", "-c1", "true"], "drop the second `rankpin exec`"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    done = run("rankpin", "exec", *arguments, env=as_rank(0))
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert message in line


@pytest.mark.parametrize(
    ("line", "options", "program"),
    [
        ("app -c 3", "", "app -c 3"),
        ("-c 2 --strict app --strict", "--cores-per-rank 2 --strict", "app --strict"),
        ("-c2 --topology=x -- -app -- y", "--cores-per-rank 2 --topology=x", "-app -- y"),
    ],
)
def test_options_end_where_the_program_starts(line, options, program):
    call = ExecArgs.parse(line.split())
    assert (call.options, call.program) == (options.split(), program.split())


@pytest.mark.parametrize("line", ["", "--help", "-c 2", "--", "--frobnicate app"])
def test_what_is_no_call_is_left_to_the_usage_message(line):
    assert ExecArgs.parse(line.split()) is None


def test_a_program_in_the_working_directory_needs_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").touch(0o755)
    assert locate("./app", {}) == "./app"
    with pytest.raises(RankpinError, match=r"write \./app"):
        locate("app", {"PATH": "/bin"})


def test_arguments_survive_their_flags():
    request = Request(cores_per_rank=3, cpus=(1, 2, 5), equal=True, mpibind="smt:2")
    args = ExecArgs(["app"], request, "node.xml", strict=True)
    assert ExecArgs.parse([*args.options, "app"]) == args


def test_the_warm_path_knows_every_switch_of_the_planner():
    assert {flag(name) for name, option in OPTIONS.items() if not option.metavar} <= set(SWITCHES)


def test_each_group_runs_its_own_program_cold_and_warm(crossed):
    groups = ("--group=1", "--group=1 --gpus-per-rank none -- printenv CUDA_VISIBLE_DEVICES")
    rank = ("rankpin", "exec", crossed.flag, *groups, "echo", "main")
    printed = [run(*rank, env=as_rank(index)).stdout for index in (0, 1, 0, 1)]
    assert printed == ["main\n", "\n"] * 2
    assert "2 ranks for each node, but this node runs 3" in run(*rank, env=as_rank(0, 3)).stderr


def test_the_cache_follows_a_programs_thread_flags_and_the_libraries_files(crossed, tmp_path):
    def threads(*words):
        done = run(*crossed.exec, "sh", "-c", "echo $OMP_NUM_THREADS", *words)
        return done.stdout.strip()

    def adapters():
        done = run(
            "rankpin", "exec", f"--topology={node}", "env", "-0", env={"HOME": str(tmp_path)}
        )
        return environment(done).get("NCCL_IB_HCA")

    assert [threads("lmp"), threads("lmp", "-pk", "omp", "1"), threads("lmp")] == ["2", "", "2"]
    nics = (Nic("mlx5_0", "0000:09:00.0", "infiniband"),)
    (node := tmp_path / "node.json").write_text(
        json.dumps(replace(crossed.node, nics=nics).to_json())
    )
    assert adapters() == "=mlx5_0:1"
    (tmp_path / ".nccl.conf").write_text("NCCL_IB_HCA=^mlx5_0\n")
    assert adapters() is None


@pytest.mark.parametrize(
    "file", ["infiniband/mlx5_0/ports/1/state", "drm/card0/device/current_compute_partition"]
)
def test_a_cached_binding_lapses_when_a_port_or_a_partition_changes(tmp_path, monkeypatch, file):
    state = tmp_path / "sys/class" / file
    state.parent.mkdir(parents=True)
    state.write_text("before")
    monkeypatch.setattr(cache, "changeable_state", partial(changeable_state, root=str(tmp_path)))
    environ = {"RANKPIN_CACHE": str(tmp_path)}
    cache.Entry("facts", 0, environ).store([], ["app"], [])
    assert cache.Entry("facts", 0, environ).load() == ([], ["app"])
    state.write_text("after")
    assert cache.Entry("facts", 0, environ).load() is None


@pytest.mark.needs("root", "unshare")
def test_a_cpu_quota_limits_a_cached_ranks_threads_with_a_note(crossed):
    quota = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir cpu; echo 5 5 > cpu.max;"
    quota += ' echo 5 | tee cpu/cpu.cfs_quota_us > cpu/cpu.cfs_period_us; exec "$@"'
    rank = (*crossed.exec, "printenv", "OMP_NUM_THREADS")
    assert run(*rank).stdout == "2\n"
    done = run("unshare", "--mount", "sh", "-c", quota, "sh", *rank)
    assert done.stdout == "1\n"
    assert "quota allows the time of 1 CPU" in done.stderr


def test_a_group_starts_in_a_folder_that_has_been_removed(tmp_path):
    (gone := tmp_path / "gone").mkdir()
    done = run("sh", "-c", 'rmdir "$0"; rankpin exec --group 1 echo ran', gone, cwd=gone)
    assert (done.stdout, done.stderr) == ("ran\n", "")
