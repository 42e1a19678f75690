"""Sweep files as people type them."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.file.expand import expand
from rankpin.jobs.sweep.file.read import read
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.user_command import UserCommand
from tests.prerequisites import ROOT

CLEAN = """\
name: first
nodes: [1]
ranks_per_node: [1, 2]
placement: [auto, none]
repeats: 3
workloads:
  - {kind: gemm, device: cpu, dtype: fp32, shape: [256x256x256, 512x512x512]}
"""


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "sweep.yaml"

    def parse(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path)

    return parse


@pytest.fixture(scope="module")
def points(parse):
    return lambda content, gpu=True: expand(parse(content), gpu).points


def test_lists_are_axes(points):
    found = [point.parameters for point in points(CLEAN)]
    assert [(p["shape"][:3], p["ranks_per_node"], p["placement"]) for p in found] == [
        (side, ranks, placement)
        for side in ("256", "512")
        for ranks in (1, 2)
        for placement in ("auto", "none")
    ]


def test_a_points_id_never_changes(points):
    """Or an upgrade would run every finished point again."""
    assert points(CLEAN)[0].id == "f11fe5ad1373e177"


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        ("# café\n" + CLEAN).encode("cp1252"),
        "---\n" + CLEAN + "...\n",
        CLEAN.replace("[1]", "1"),
        CLEAN.replace("[1, 2]", "[01, '2', 2.0, 1e0]"),
        CLEAN.replace("fp32", "FP32").replace("cpu", "CPU").replace("gemm", "GEMM"),
        CLEAN.replace("fp32", "float32"),
        CLEAN.replace("none", "off"),
        CLEAN.replace("none", "None"),
        CLEAN.replace("none", "null"),
        CLEAN.replace("256x256x256", "256X256X256").replace("512x512x512", "512 × 512 × 512"),
        CLEAN.replace("256x256x256", "256").replace("512x512x512", "[512, 512, 512]"),
        CLEAN.replace("  - {", "  {"),
        "format: 1\n" + CLEAN,
    ],
    ids=range(16),
)
def test_spellings_give_the_same_points(points, typed):
    assert points(typed) == points(CLEAN)


@pytest.mark.parametrize(
    ("entry", "key", "expected"),
    [
        ("kind: gemm, dtype: BF16", "dtype", "bf16"),
        ("kind: gemm, shape: 1e3x2e3x08", "shape", "1000x2000x8"),
        ("kind: attention, length: 1e3", "length", 1000),
        ("kind: attention, heads: 08", "kv_heads", 8),
        ("kind: attention, heads: 010", "heads", 10),
        ("kind: attention, causal: off", "causal", False),
        ("kind: bandwidth, size: 64 KiB", "size", 65536),
        ("kind: bandwidth, size: 1.5GB", "size", 1_500_000_000),
        ("kind: bandwidth, size: 2M", "size", 2 << 20),
        ("kind: copy, direction: D2H", "direction", "from-gpu"),
        ("kind: fed_gemm", "kind", "fed-gemm"),
        *(
            (f"kind: gemm, env: {{A: {text}}}", "env.A", text)
            for text in ("off", "08", "0x10", "1e3", "1.10", "1:30:00", "null", "TRUE")
        ),
    ],
)
def test_values_mean_what_was_intended(points, entry, key, expected):
    (point,) = points(f"workloads: [{{{entry}}}]")
    assert point.parameters[key] == expected


@pytest.mark.parametrize(
    ("typed", "limit", "timeout"),
    [("1:30:00", "1:30:00", 5400), ("90", "90", 90), ("2h", "120", 7200), ("08", "08", 8)],
)
def test_times_are_not_base_sixty(parse, typed, limit, timeout):
    file = parse(f"{CLEAN}timeout: {typed}\ntime: {typed}\nslurm:\n  account: 08\n")
    assert (file.job.time, file.method.timeout, file.job.account) == (limit, timeout, "08")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ranks_per_node", "ranks_per_nod", "line 3: .*did you mean 'ranks_per_node'"),
        ("shape", "shap", "line 7: .*did you mean 'shape'"),
        ("repeats: 3", "later: 1\nformat: 2", "line 6: format: .*has format 2.*upgrade"),
        ("kind", "knid", "line 7: .*did you mean 'kind'"),
        ("repeats: 3", "nodes: 2", "line 5: nodes: repeats line 2"),
        ("repeats: 3", "time: 1\nslurm: {time: 2}", "line 6: time: repeats line 5"),
        ("repeats: 3", "repeats: [1, 2]", "line 5: repeats: is not an axis"),
        ("repeats: 3", "repeats: 1e9", "line 5: .*past the limit"),
        ("repeats: 3", "slurm: {partiton: a}", "line 5: .*did you mean 'partition'"),
        ("repeats: 3", "slurm: {time: soon}", "line 5: .*not a time limit"),
        ("repeats: 3", "slurm: {directives: -N 4}", "line 5: .*sets --nodes itself"),
        ("repeats: 3", 'slurm: {account: "a\\nb"}', "line 5: .*line break"),
        ("repeats: 3", "env: {UCX_TLS: rc,sm,self}", "line 5: UCX_TLS: .*a comma ends the value"),
        ("repeats: 3", "env:\n  COLOUR: #fff", "line 6: COLOUR: YAML reads #fff as a comment"),
        ("[1, 2]", "[1,000]", "line 3: .*reads 1,000 as two values"),
        ("repeats: 3", "directives:\n  - #SBATCH --qos=debug", "line 6: .*#SBATCH as a comment"),
        ("repeats: 3", "directives:\n  #SBATCH --qos=debug", "line 5: .*#SBATCH as a comment"),
        ("none", "{own: {cores-per-rank: 1, cores_per_rank: 2}}", "line 4: .*keep one of the two"),
        ("repeats: 3", "env: {A B: 1}", "line 5: .*not a variable's name"),
        ("256x256x256", "0x0x0", "line 7: shape: expected MxNxK.*'0x0x0'"),
        ("256x256x256", "256x256", "line 7: shape: expected MxNxK"),
        ("[1, 2]", "1,2", r"line 3: .*a list: \[1,2\]"),
        ("[1, 2]", "[]", "line 3: .*empty"),
        ("[1, 2]", "1.5", "line 3: .*whole number"),
        ("none", "nnoe", "line 4: .*did you mean 'none'"),
        ("none", "{own: {cores_per_rnk: 1}}", "line 4: .*did you mean 'cores_per_rank'"),
        ("none", "{own: {memory: sideways}}", "line 4: .*--memory"),
        ("fp32", "bf16", "line 7: .*gemm on the CPU takes fp32, fp64, not bf16"),
    ],
)
def test_a_fault_names_its_line(points, old, new, message):
    with pytest.raises(RankpinError, match=message):
        points(CLEAN.replace(old, new))


def test_too_many_points_are_refused_without_expanding(parse):
    many = list(range(1, 1001))
    with pytest.raises(RankpinError, match="1,000,000,000 points, past the limit of 200,000"):
        parse(f"nodes: {many}\nthreads: {many}\nworkloads: {{kind: gemm, shape: {many}}}")


def test_placements_become_planner_flags(points):
    found = points(
        "threads: 2\nworkloads: gemm\n"
        "placement: [auto, none, mpibind, remote, {tight: {cores-per-rank: 1, cpus: [0, 1]}}]"
    )
    threads = ("--threads-per-rank", "2")
    assert [point.config.planner_arguments for point in found] == [
        threads,
        None,
        (*threads, "--policy", "mpibind"),
        (*threads, "--policy", "remote"),
        (*threads, "--cores-per-rank", "1", "--cpus", "0-1"),
    ]


def test_without_a_gpu_auto_falls_back_and_says_so(parse):
    file = parse("workloads: [{kind: gemm, dtype: bf16}, {kind: copy, device: auto}]")
    assert [point.workload.kind for point in expand(file, has_gpu=True).points] == ["gemm", "copy"]
    without = expand(file, has_gpu=False)
    assert [(p.parameters["device"], p.parameters["dtype"]) for p in without.points] == [
        ("cpu", "fp32")
    ]
    assert without.notes == (
        "gemm on the CPU has no bf16, so it runs in fp32",
        "copy is left out, since it needs a GPU",
    )


def test_a_commands_text_stays_text(points):
    (point,) = points(
        "ranks_per_node: 2\nworkloads:\n- kind: command\n"
        "  command: ./app -n {n} '{ranks} $HOME; ${n}' ${other}\n  parameters: {n: 08}\n"
    )
    assert UserCommand.of(point).words == ["./app", "-n", "08", "2 $HOME; ${n}", "${other}"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("command: a | b", "no shell reads this"),
        ("command: ./prepare; ./app", "line 1: command: no shell reads this, so ; would be text"),
        ("command: a>log", "so > would be text"),
        ("command: a&&b", "so & would be text"),
        ("command: a $(nproc)", r"so \$\( would be text"),
        ('command: "./prepare\\n./app --fast"', "line 1: command: has several lines"),
        ('command: "a # quick"', "so # would be text"),
        ("command: 'a -t {threads} -s {sizee}'", "unknown placeholder 'sizee'"),
        ("command: [sh, -c, 'a {rank}']", "did you mean 'ranks'"),
        ("command: a, setup: 'b {threads}'", "needs a number under `threads`"),
        ("command: a, setup: 'b {n}'", "setup: unknown placeholder 'n'"),
        ("command: a, file: out", "needs a `pattern`"),
        ("command: a, require: '('", "not a regular expression"),
        ("command: a, figures: {b: {unit: s}}", "'pattern' is missing"),
        ("command: a, inputs: b, directory: current", "drop one of the two"),
        ("command: A=1 b", "under `env`"),
        ("command: a, pattern: 'FOM'", "needs one group"),
        ("command: a, pattern: '(a'", "not a regular expression"),
        ("command: a, pattern: '(a)'", "add `better"),
        ("command: a, parameters: {n: 1}", "never uses {n}"),
    ],
)
def test_a_command_that_cannot_work_is_refused(points, keys, message):
    with pytest.raises(RankpinError, match=message):
        points(f"workloads: {{kind: command, {keys}}}")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("./app \\\n  --fast", ["./app", "--fast"]),
        ("./app\n  --fast\n", ["./app", "--fast"]),
        ("sh -c './prepare\n./app | tee log'", ["sh", "-c", "./prepare\n./app | tee log"]),
        (r"find . -exec ls {} \;", ["find", ".", "-exec", "ls", "{}", ";"]),
        ("awk '{print}' '{s+=$1} END {print s}'", ["awk", "{print}", "{s+=$1} END {print s}"]),
        (
            """python -c 'print(f"{x}")' a{3} a#b""",
            ["python", "-c", 'print(f"{x}")', "a{3}", "a#b"],
        ),
        ("./app -t {threads}", ["./app", "-t", "3"]),
    ],
)
def test_what_needs_no_shell_passes(points, typed, words):
    (point,) = points(f"threads: 3\nworkloads:\n- kind: command\n  command: {json.dumps(typed)}")
    assert UserCommand.of(point).words == words


def test_null_leaves_a_key_unset(parse):
    file = parse(f"{CLEAN}slurm: {{account: null, partition: ~, modules: null, directives: null}}")
    assert file.job == parse(CLEAN).job


def test_a_parameter_may_have_the_name_of_a_key(points):
    (point,) = points(
        "workloads:\n- kind: command\n  command: a {file} {setup}\n  setup: b {file}\n"
        "  parameters: {file: x, setup: y}"
    )
    assert (UserCommand.of(point).words, UserCommand.of(point).setup) == (
        ["a", "x", "y"],
        ["b", "x"],
    )


counts = st.lists(st.integers(1, 9), min_size=1, max_size=3, unique=True)


@given(counts, counts, counts)
def test_points_are_distinct_and_keep_their_ids_through_edits(points, nodes, threads, sizes):
    def typed(nodes, threads, sizes):
        return f"nodes: {nodes}\nthreads: {threads}\nworkloads: {{kind: gemm, shape: {sizes}}}"

    before = points(typed(nodes, threads, sizes))
    after = points(typed([10, *nodes], threads[::-1], [*sizes, 10]))
    assert len({point.id for point in before}) == math.prod(map(len, (nodes, threads, sizes)))
    assert set(before) < set(after)
    assert all(Point.from_json(point.to_json()) == point for point in before)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_the_examples_are_valid_and_whole(path):
    file = read(path)
    expansion = expand(file, has_gpu=True)
    assert (len(expansion.points), expansion.notes) == (sum(e.size for e in file.entries), ())
