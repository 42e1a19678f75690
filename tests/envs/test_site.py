import subprocess

import pytest

from rankpin.envs import site
from rankpin.envs.compatibility import Software
from tests.envs.samples import HYDRA, OPEN_MPI


@pytest.mark.needs("linux", "gcc", "g++")
def test_the_real_gcc():
    version = subprocess.check_output(["gcc", "-dumpfullversion"], text=True).strip()
    compiler = site.find_compiler(Software("gcc", ""))
    assert compiler.software.version == version
    assert compiler.programs["cxx"] == compiler.software.prefix / "bin/g++"


@pytest.mark.needs("sbatch", "slurmd")
def test_the_real_slurm_needs_no_cluster():
    slurm = site.find_slurm()
    assert slurm.version == subprocess.check_output(["slurmd", "-V"], text=True).split()[1]
    assert (slurm.prefix / "bin/srun").exists()


@pytest.mark.needs("nvidia-smi", "gpu")
def test_the_real_driver():
    import cupy

    major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
    assert site.find_driver() == f"{major}.{minor}"
    assert cupy.cuda.Device().compute_capability in site.nvidia_architectures()


def test_a_compiler_is_found_by_its_suffix(fake_site):
    fake_site.gcc("11.4.0")
    fake_site.gcc("14.2.0", "-14")
    assert site.find_compiler(Software("gcc", "14")).programs["c"].name == "gcc-14"
    assert site.find_compiler(Software("gcc", "11.4")).programs["c"].name == "gcc"
    assert site.find_compiler(Software("gcc", "14.3")) is None


def test_a_compiler_without_cxx_or_under_anothers_name_is_passed_over(fake_site):
    fake_site.gcc("12.2.0")
    (fake_site.prefix / "bin/g++").unlink()
    assert site.find_compiler(Software("gcc", "")) is None

    for name in ("gcc", "g++", "clang", "clang++"):
        fake_site.program(name, "Apple clang version 16.0.0 (clang-1600.0.26.6)")
    assert site.find_compiler(Software("gcc", "")) is None
    assert site.find_compiler(Software("llvm", "")) is None


@pytest.mark.parametrize(
    ("programs", "found"),
    [
        ({"mpiexec": OPEN_MPI.format("5.0.10")}, "openmpi@5.0.10"),
        ({"mpiexec": "mpiexec (OpenRTE) 4.1.4"}, "openmpi@4.1.4"),
        ({"mpiexec": HYDRA.format("4.0.2"), "mpichversion": "MPICH Version: 4.0.2"}, "mpich@4.0.2"),
        ({"mpiexec": HYDRA.format("3.2"), "mpichversion": "MVAPICH2 Version: 2.3"}, "mvapich2@2.3"),
        ({"mpiexec": "something else"}, "None"),
        ({}, "None"),
    ],
)
def test_mpi(programs, found, fake_site):
    for name, output in programs.items():
        fake_site.program(name, output)
    assert str(site.find_mpi()) == found


def test_cray_mpich_is_found_from_its_module(fake_site, monkeypatch):
    monkeypatch.setenv("CRAY_MPICH_VERSION", "8.1.30")
    monkeypatch.setenv("CRAY_MPICH_DIR", str(fake_site.prefix))
    assert site.find_mpi() == Software("cray-mpich", "8.1.30", fake_site.prefix)


def test_a_broken_driver_is_an_unknown_one(fake_site):
    fake_site.script("nvidia-smi", "echo 'Failed to initialize NVML'; exit 18")
    assert (site.find_driver(), site.nvidia_architectures()) == (None, ())
