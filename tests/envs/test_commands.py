"""`rankpin env init` and `rankpin env check`, on a site made of stand-in programs."""

import json
import subprocess
import sys
import tomllib

import pytest
import yaml

from tests.envs.samples import HYDRA, LOCKS, OPEN_MPI, document, save
from tests.prerequisites import SHARED


@pytest.fixture
def site(fake_site, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    fake_site.gcc("13.3.0")
    fake_site.program("sbatch", "slurm 24.05.4")
    fake_site.program("mpiexec", OPEN_MPI.format("4.1.6"))
    fake_site.nvidia("9.0", "13.0")
    return fake_site


@pytest.fixture
def init(site, rankpin, tmp_path):
    def run(*flags):
        done = rankpin("env", "init", *flags)
        assert done.returncode == 0, done.stderr
        return yaml.safe_load((tmp_path / "here/spack.yaml").read_text())["spack"], done.stderr

    return run


def external(spec, site, **more):
    return {"buildable": False, "externals": [{"spec": spec, "prefix": str(site.prefix), **more}]}


def test_the_machine_at_hand(init, site):
    manifest, notes = init()
    packages = manifest["packages"]
    assert manifest["specs"] == ["py-rankpin +mpi +cuda cuda_arch=90", "cuda@12.9.1"]
    assert packages["c"] == packages["cxx"] == {"require": ["gcc"]}
    programs = {"c": f"{site.prefix}/bin/gcc", "cxx": f"{site.prefix}/bin/g++"}
    gcc = external("gcc@13.3.0 languages:=c,c++", site, extra_attributes={"compilers": programs})
    assert packages["gcc"] == {"require": ["@13.3.0"], **gcc}
    assert packages["slurm"] == external("slurm@24.05.4", site)
    assert packages["openmpi"] == external("openmpi@4.1.6", site)
    assert "+cuda +nvml" in packages["hwloc"]["require"]
    assert "slurm" in manifest["view"]["default"]["exclude"]
    assert notes == ""


def test_the_source_and_the_recipe_come_along(init, tmp_path):
    manifest, _ = init()
    here = tmp_path / "here"
    assert sorted(path.name for path in here.iterdir()) == ["py-rankpin", "spack.yaml"]
    assert (here / manifest["repos"]["rankpin"] / "packages/py_rankpin/package.py").is_file()
    source = here / manifest["develop"]["py-rankpin"]["path"]
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    assert manifest["develop"]["py-rankpin"]["spec"] == f"py-rankpin@={project['version']}"
    assert "pyyaml>=6" in project["dependencies"]
    assert not any("mpi4py" in requirement for requirement in project["dependencies"])
    module, function = project["scripts"]["rankpin"].split(":")
    assert f"def {function}(" in (source / "src" / f"{module.replace('.', '/')}.py").read_text()
    probe = [sys.executable, "-S", "-c", "import rankpin.envs.compatibility"]
    subprocess.run(probe, cwd=source / "src", check=True)


def test_an_old_driver_lowers_cuda_and_costs_the_kernels(init, site):
    site.nvidia("8.0", "12.4")
    manifest, notes = init()
    assert manifest["specs"] == ["py-rankpin +mpi ~cuda", "cuda@12.4.1"]
    assert manifest["packages"]["all"] == {"variants": "cuda_arch=80"}
    assert "kernels are left out" in notes

    manifest, notes = init("--force", "--cuda", "12.9")
    assert manifest["specs"] == ["py-rankpin +mpi +cuda cuda_arch=80", "cuda@12.9.1"]
    assert "cannot load PTX" in notes


def test_the_sites_mpich(init, site):
    site.program("mpiexec", HYDRA.format("4.2.3"))
    packages = init()[0]["packages"]
    assert packages["mpi"] == {"require": ["mpich"]}
    assert packages["mpich"] == external("mpich@4.2.3", site)
    assert "openmpi" not in packages


def test_an_mpi_without_cuda_can_be_replaced(init, site):
    site.program("ompi_info", "mca:mpi:base:param:mpi_built_with_cuda_support:value:false")
    assert "is not CUDA-aware; --build-mpi" in init()[1]
    packages = init("--force", "--build-mpi")[0]["packages"]
    assert {"+cuda", "schedulers=slurm"} <= set(packages["openmpi"]["require"])
    assert packages["slurm"]["buildable"] is False


@pytest.mark.parametrize(
    ("flags", "transport", "provider"),
    [
        (["--site", "alps-gh200"], "ofi", "cxi"),
        (["--fabric", "efa"], "ofi", "efa"),
        (["--site", "dgx-h100"], "ucx", None),
    ],
)
def test_mpi_gets_the_transport_for_the_nodes_fabric(flags, transport, provider, init):
    packages = init("--build-mpi", *flags)[0]["packages"]
    assert [each for each in packages["openmpi"]["require"] if "fabrics" in each] == [
        f"fabrics={transport}"
    ]
    if provider:
        assert packages["libfabric"]["require"] == [f"fabrics={provider},shm,tcp", "+cuda"]


def test_no_slurm_is_built_where_there_is_none(init, site):
    for name in ("sbatch", "mpiexec"):
        (site.prefix / "bin" / name).unlink()
    manifest, notes = init("--gpu", "none")
    assert manifest["specs"] == ["py-rankpin +mpi ~cuda"]
    assert "schedulers=slurm" not in manifest["packages"]["openmpi"]["require"]
    assert "found no Slurm" in notes


def test_a_compiler_that_spack_must_build(init):
    manifest, notes = init("--compiler", "gcc@14.3.0")
    assert manifest["packages"]["gcc"] == {"require": ["@14.3.0"]}
    assert "`spack install gcc@14.3.0` first" in notes


def test_clang(init, site):
    for name in ("clang", "clang++"):
        site.program(name, "Debian clang version 19.1.7 (3)")
    packages = init("--compiler", "clang")[0]["packages"]
    assert packages["cxx"] == {"require": ["llvm"]}
    assert packages["llvm"]["externals"][0]["spec"] == "llvm@19.1.7 +clang~flang"


@pytest.mark.parametrize(
    ("flags", "variants"),
    [
        (["--site", "lumi-g"], "amdgpu_target=gfx90a"),
        (["--site", "polaris"], "cuda_arch=80"),
        (["--site", "polaris", "--gpu", "h100"], "cuda_arch=90"),
        *(
            pytest.param(
                ["--topology", SHARED / f"topologies/{name}.xml"],
                variants,
                marks=pytest.mark.needs("shared"),
            )
            for name, variants in {
                "juwels-booster-a100": "cuda_arch=80",
                "turin-h200x4": "cuda_arch=90",
                "tuolumne-mi300a-spx": "amdgpu_target=gfx942",
            }.items()
        ),
    ],
)
def test_another_node_ignores_this_ones_gpu_and_driver(flags, variants, init, site):
    site.nvidia("7.0", "11.8")
    site.program("gfortran")
    manifest, _ = init(*flags)
    assert manifest["packages"]["all"] == {"variants": variants}
    assert ("cuda@12.9.1" in manifest["specs"]) == variants.startswith("cuda")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compiler gcc@14 --cuda 12.4", "nearest working pair is gcc 14 with CUDA 12.8"),
        (
            "--compiler gcc@14 --cuda 12.4 --gpu none",
            "nearest working pair is gcc 14 with CUDA 12.8",
        ),
        ("--gpu sm_100 --cuda 12.6", "nearest working pair is gcc 13.3.0 with CUDA 12.8"),
        ("--gpu none --cuda 12.9", "--cuda needs an NVIDIA GPU"),
        ("--gpu mi250x", "ask for a Fortran compiler"),
        ("--compiler gcc@4.8", "gcc@4.8 is too old"),
        ("--compiler clang@11", "load llvm 12 or later"),
        ("--compiler icx", "unknown compiler 'icx'"),
        ("--compiler gcc@12:14", "cannot read the compiler"),
        ("--compiler clang", "clang is not on PATH"),
        ("--driver 550.54", "--driver takes nvidia-smi's CUDA version"),
        ("/dev/null/below", "cannot write in /dev/null/below"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(flags, message, site, rankpin, tmp_path):
    done = rankpin("env", "init", *flags.split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert message in line
    assert not list((tmp_path / "here").iterdir())


@pytest.mark.parametrize(
    ("mine", "flags"),
    [("spack.yaml", []), ("py-rankpin/notes", []), ("py-rankpin/notes", ["--force"])],
)
def test_nothing_is_overwritten_unasked(mine, flags, site, rankpin, tmp_path):
    path = tmp_path / "here" / mine
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert rankpin("env", "init", *flags).returncode == 2
    assert path.read_text() == "mine"
    assert len(list((tmp_path / "here").iterdir())) == 1


def test_init_as_json(site, rankpin):
    assert json.loads(rankpin("env", "init", "new/one", "--json").stdout) == {
        "format": 1,
        "manifest": "new/one/spack.yaml",
        "compiler": {"name": "gcc", "version": "13.3.0", "prefix": str(site.prefix)},
        "gpus": {"vendor": "nvidia", "architectures": ["90"]},
        "cuda": "12.9.1",
        "slurm": {"name": "slurm", "version": "24.05.4", "prefix": str(site.prefix)},
        "mpi": {"name": "openmpi", "version": "4.1.6", "prefix": str(site.prefix)},
        "fabric": "infiniband",
        "notes": [],
    }


def test_check_reads_the_active_environment(site, rankpin, tmp_path, monkeypatch):
    monkeypatch.setenv("SPACK_ENV", str(save(document("h100"), tmp_path / "active").parent))
    site.nvidia("8.0", "12.2")
    done = rankpin("env", "check", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"]) == (1, 1)
    assert {"driver", "gpu-architecture", "mpi"} <= {f["check"] for f in report["findings"]}
    hwloc = next(package for package in report["packages"] if package["name"] == "hwloc")
    assert (hwloc["compilers"], hwloc["gcc_runtime"]) == (["gcc@12.2.0"], "12.2.0")


def test_check_for_another_node_says_what_it_left_out(site, rankpin):
    done = rankpin("env", "check", LOCKS / "mi250x.json", "--site", "lumi-g", "--fabric", "roce")
    assert done.returncode == 0
    assert "gcc@14.3.0" in done.stdout
    assert done.stdout.endswith("No problems found.\n")
    assert "only on the node itself" in done.stderr


def test_check_without_a_lock(site, rankpin):
    done = rankpin("env", "check")
    assert done.returncode == 2
    assert "there is no spack.lock" in done.stderr
