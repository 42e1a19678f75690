import copy
import os
from dataclasses import replace

import archspec.cpu
import pytest

from rankpin.envs import lock
from rankpin.envs.checks.judge import judge
from rankpin.envs.compatibility import Software
from rankpin.envs.gpus import Gpus
from rankpin.envs.host import Host, this_host
from tests.envs.samples import document, save, spec


def cpu(name, without=()):
    model = archspec.cpu.TARGETS[name]
    return archspec.cpu.Microarchitecture("", [model], "", model.features - set(without), {})


H100_NODE = Host(
    gpus=Gpus("nvidia", ("90",)),
    driver="12.9",
    cpu=cpu("icelake"),
    libc=Software("glibc", "2.36"),
    mpi=Software("openmpi", "5.0.10"),
)
AMD = {"gpus": Gpus("amd", ("gfx90a",)), "driver": None}


@pytest.fixture
def problems(tmp_path, monkeypatch):
    """The findings, as text, for a lock in the active environment."""
    monkeypatch.setenv("SPACK_ENV", str(tmp_path))

    def find(solved, **changes):
        path = save(document(solved) if isinstance(solved, str) else solved, tmp_path)
        findings, _ = judge(lock.load(path), replace(H100_NODE, **changes))
        return [f"{finding.check}: {finding.problem}" for finding in findings]

    return find


@pytest.fixture
def notes(problems, tmp_path):
    def find(solved, **changes):
        return "\n".join(judge(lock.load(save(solved, tmp_path)), replace(H100_NODE, **changes))[1])

    return find


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("h100", {}),
        ("h100", {"driver": "13.1", "libc": Software("glibc", "2.100")}),
        ("h100", {"mpi": Software("openmpi", "5.0.3")}),
        ("h100", {"cpu": cpu("zen4"), "fabric": "infiniband"}),
        ("llvm", {}),
        ("mi250x", AMD),
        ("gh200", {"cpu": cpu("neoverse_v2")}),
    ],
)
def test_a_lock_passes_on_a_node_that_suits_it(name, node, problems):
    assert problems(name, **node) == []


@pytest.mark.parametrize(
    ("name", "node", "start"),
    [
        (
            "mixed",
            {"gpus": None},
            "compilers: compilers are mixed: gcc@12.2.0 built hwloc and ncurses; llvm@19.1.7 built",
        ),
        ("h100", {"libc": Software("glibc", "2.4")}, "libc: the packages need glibc@2.36, but"),
        ("h100", {"libc": Software("musl", "")}, "libc: the packages need glibc@2.36, but"),
        ("h100", {"cpu": cpu("icelake", ["avx512f"])}, "target: this CPU lacks avx512f, so"),
        ("h100", {"cpu": cpu("zen2")}, "target: this CPU lacks avx512bw, "),
        (
            "h100",
            {"cpu": cpu("neoverse_v2")},
            "target: this CPU is aarch64, so it cannot run the x86",
        ),
        ("gh200", {"cpu": cpu("neoverse_v2", ["sve2"])}, "target: this CPU lacks sve2, so"),
        (
            "h100",
            {"driver": "12.4"},
            "driver: the driver supports CUDA up to 12.4, not 12.9.1: its",
        ),
        ("h100", {"driver": "11.8"}, "driver: the driver supports CUDA up to 11.8, not 12.9.1: no"),
        ("h100", {"gpus": Gpus("nvidia", ("80", "90"))}, "gpu-architecture: the GPU is sm_80, but"),
        ("mi250x", {"gpus": Gpus("amd", ("gfx942",))}, "gpu-architecture: the GPU is gfx942, but"),
        ("h100", {"fabric": "slingshot"}, "fabric: openmpi@5.0.10 has no transport for slingshot"),
        ("mi250x", {}, "hwloc: hwloc@2.13.0 lacks +nvml"),
        ("h100", {"mpi": Software("mpich", "5.0.1")}, "mpi: mpi4py loads openmpi@5.0.10, but"),
        ("h100", {"mpi": Software("openmpi", "4.1.4")}, "mpi: mpi4py loads openmpi@5.0.10, but"),
    ],
)
def test_each_fault_is_found_once(name, node, start, problems):
    (problem,) = problems(name, **node)
    assert problem.startswith(start)


def test_a_stack_for_another_vendors_gpus(problems):
    vendor, hwloc = problems("h100", **AMD)
    assert vendor.startswith(
        "gpu-architecture: the node's GPUs need +rocm, but there is only +cuda"
    )
    assert hwloc.startswith("hwloc: hwloc@2.13.0 lacks +rocm")


def test_a_manifest_that_cannot_be_read_stops_no_other_check(problems, notes, tmp_path):
    (tmp_path / "spack.yaml").write_text("env: {specs: [hwloc]}")
    assert "age was not checked" in notes(document("h100"))
    assert [problem[:7] for problem in problems("h100", driver="11.8")] == ["driver:"]


def rebuild_with_gcc_14(solved, name):
    for edge in spec(solved, name)["dependencies"]:
        if edge["name"] in ("gcc", "gcc-runtime"):
            newer = copy.deepcopy(solved["concrete_specs"][edge["hash"]]) | {"version": "14.3.0"}
            edge["hash"] = f"{edge['name']}-14"
            solved["concrete_specs"][edge["hash"]] = newer
    return solved


def test_an_older_runtime_above_a_newer_one(problems):
    mixed, runtime = problems(rebuild_with_gcc_14(document("h100"), "ucx"))
    assert "gcc@14.3.0 built ucx" in mixed
    assert runtime.endswith("above gcc-runtime@14.3.0, by openmpi and py-mpi4py")


def test_a_newer_runtime_above_an_older_one_is_only_a_mix(problems):
    (mixed,) = problems(rebuild_with_gcc_14(document("h100"), "py-mpi4py"))
    assert mixed.startswith("compilers:")


def test_the_compiler_of_a_build_tool_does_not_matter(problems):
    solved = rebuild_with_gcc_14(document("h100"), "gmake")
    assert problems(solved) == []
    assert problems(add(solved, "cmake", "4.1", dependencies=built_by("gcc-14"))) == []


def add(solved, name, version, below=None, **fields):
    """A new package, as a root or else linked by the package `below`."""
    key = f"{name}-{version}"
    base = {"name": name, "version": version, "arch": {"target": "x86_64"}}
    solved["concrete_specs"][key] = base | fields
    if below:
        link = {"deptypes": ["link"], "virtuals": []}
        spec(solved, below)["dependencies"].append({"hash": key, "parameters": link})
    else:
        solved["roots"].append({"hash": key})
    return solved


def built_by(key):
    return [{"hash": key, "parameters": {"deptypes": ["build"], "virtuals": ["c", "cxx"]}}]


def test_a_compiler_that_bootstraps_another_is_no_mixture(problems, notes):
    solved = rebuild_with_gcc_14(document("h100"), "py-mpi4py")
    [old] = [
        key for key, each in document("h100")["concrete_specs"].items() if each["name"] == "gcc"
    ]
    del solved["concrete_specs"]["gcc-14"]["external"]
    solved["concrete_specs"]["gcc-14"]["dependencies"] = built_by(old)
    solved["roots"].append({"hash": "gcc-14"})
    assert problems(solved) == []
    assert "gcc@12.2.0 bootstraps another compiler" in notes(solved)


def test_a_centres_stack_may_hold_a_build_for_each_compiler(problems):
    solved = add(document("h100"), "llvm", "19.1.7", external={"path": "/usr"})
    assert (
        problems(
            add(
                solved,
                "hwloc",
                "2.9",
                parameters={"nvml": True},
                dependencies=built_by("llvm-19.1.7"),
            )
        )
        == []
    )


@pytest.mark.parametrize("target", ["nocona", "skylake", "x86_64_v2"])
def test_a_feature_is_known_by_all_its_names(target, problems):
    solved = add(document("h100"), "zlib", "1.3", arch={"target": target})
    assert problems(solved, cpu=cpu("icelake", ["sse3"])) == []


def test_an_unknown_target_is_not_passed_in_silence(notes):
    assert "target zen99" in notes(add(document("h100"), "zlib", "1", arch={"target": "zen99"}))


def test_a_cuda_inside_another_package_counts_or_is_named(problems, notes):
    def with_nvhpc(cuda):
        return add(document("h100"), "nvhpc", "25.9", parameters={"default_cuda": cuda})

    assert "up to 12.9, not 13.0" in problems(with_nvhpc("13.0"))[0]
    assert "nvhpc@25.9 brings a CUDA of its own" in notes(with_nvhpc("default"))


@pytest.mark.parametrize(("name", "found"), [("kokkos", 1), ("gdrcopy", 0)])
def test_cuda_without_an_architecture_matters_for_device_code(name, found, problems):
    solved = add(document("h100"), name, "1", parameters={"cuda": True, "cuda_arch": ["none"]})
    assert ["+cuda with no architecture" in text for text in problems(solved)] == [True] * found


def test_an_mpi_that_is_not_cuda_aware_is_noted(problems, notes):
    solved = document("h100")
    assert "CUDA-aware" not in notes(solved)
    spec(solved, "openmpi")["parameters"]["cuda"] = False
    assert "openmpi@5.0.10 is not CUDA-aware" in notes(solved)
    assert problems(solved) == []


@pytest.mark.parametrize(("providers", "found"), [(["cxi", "tcp"], 0), (["efa"], 1)])
def test_slingshot_needs_libfabrics_cxi_provider(providers, found, problems):
    solved = add(document("h100"), "libfabric", "2.3", "openmpi", parameters={"fabrics": providers})
    assert len(problems(solved, fabric="slingshot")) == found


def test_an_hwloc_that_only_mpi_uses_needs_no_back_end(problems, notes):
    solved = document("mi250x")
    solved["roots"] = [
        {"hash": key} for key, each in solved["concrete_specs"].items() if each["name"] == "openmpi"
    ]
    assert problems(solved) == []
    assert "lacks +nvml" in notes(solved)


def test_before_activation_only_a_sites_mpi_is_held_to_the_launcher(problems, notes, monkeypatch):
    monkeypatch.delenv("SPACK_ENV")
    solved, mpich = document("h100"), Software("mpich", "4.0.2")
    assert problems(solved, mpi=mpich) == []
    assert "activate it first" in notes(solved)

    spec(solved, "openmpi")["external"] = {"path": "/usr"}
    assert problems(solved, mpi=mpich)[0].startswith("mpi:")


def test_a_launcher_that_cannot_be_checked_is_not_passed_in_silence(notes):
    solved = document("h100")
    assert "launcher" not in notes(solved)
    assert "no mpiexec of a known MPI" in notes(solved, mpi=None)
    spec(solved, "py-mpi4py").update(external={"path": "/usr"}, dependencies=[])
    assert "an external that names no MPI" in notes(solved)


@pytest.mark.parametrize("touched", ["spack.yaml", "part.yaml", "scope/packages.yaml"])
def test_a_file_edited_after_the_solve(touched, problems, tmp_path):
    (tmp_path / "scope").mkdir()
    for name in ("part.yaml", "scope/packages.yaml"):
        (tmp_path / name).write_text("packages: {}")
    includes = "[part.yaml, {path: scope}, {path: gone, optional: true}, {git: elsewhere}]"
    (tmp_path / "spack.yaml").write_text(f"spack: {{include: {includes}, specs: [hwloc]}}")
    assert problems("h100") == []

    later = (tmp_path / "spack.lock").stat().st_mtime + 600
    os.utime(tmp_path / touched, (later, later))
    (problem,) = problems("h100")
    assert problem.endswith(f"older than its manifest: {os.path.basename(touched)} is newer")


@pytest.mark.parametrize(
    ("root", "stale"),
    [
        ("cuda@12.9", False),
        ("builtin.cuda @=12.9.1 ~dev", False),
        ("'cuda@12.4:'", False),
        ("mpi", False),
        ("$defined", False),
        ("{matrix: [[zlib]]}", False),
        ("cuda@13.0.2", True),
        ("hdf5+mpi", True),
    ],
)
def test_a_root_that_the_lock_lacks(root, stale, problems, tmp_path):
    (tmp_path / "spack.yaml").write_text(f"spack: {{specs: [{root}]}}")
    assert ["is not among its roots" in problem for problem in problems("h100")] == [True] * stale


@pytest.mark.needs("linux")
def test_this_machine_runs_its_own_baseline(problems):
    here, solved = this_host(None, None, None), document("h100")
    for package in solved["concrete_specs"].values():
        package["arch"]["target"] = here.cpu.family.name
    spec(solved, "glibc")["version"] = "2.17"
    assert problems(solved, **vars(replace(here, mpi=None))) == []

    spec(solved, "glibc")["version"] = "9.0"
    assert problems(solved, **vars(replace(here, mpi=None)))[0].startswith("libc:")
