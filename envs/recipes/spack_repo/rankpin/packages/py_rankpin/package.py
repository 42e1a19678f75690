from spack.package import conflicts, default_args, depends_on, license, variant, version
from spack_repo.builtin.build_systems.cuda import CudaPackage
from spack_repo.builtin.build_systems.python import PythonPackage


class PyRankpin(PythonPackage, CudaPackage):
    """Bind MPI ranks, threads, GPUs and NICs to the right cores and memory, and prove it."""

    license("MIT")

    version("0.1.0")  # the environment's `develop` entry says where the source is

    variant("mpi", default=True, description="Run sweeps as MPI ranks")
    variant("order", default=False, description="Order ranks by recorded traffic")

    depends_on("py-setuptools@77:", type="build")

    with default_args(type=("build", "run")):
        depends_on("python@3.11:")
        depends_on("py-archspec@0.2.6:")
        depends_on("py-charset-normalizer@3.1:")
        depends_on("py-jinja2@3.1:")
        depends_on("py-matplotlib@3.7:")
        depends_on("py-numpy@1.26:")
        depends_on("py-nvidia-ml-py@12:")
        depends_on("py-pyyaml@6:")
        depends_on("py-rich@13:")
        depends_on("py-threadpoolctl@3.1:")
        depends_on("py-typer@0.15:")

        depends_on("py-mpi4py@4:", when="+mpi")

        depends_on("py-cuda-bindings@12.9:", when="+cuda")
        depends_on("py-cupy@14: +cuda", when="+cuda")
        depends_on("py-ml-dtypes@0.5:", when="+cuda")
        for arch in CudaPackage.cuda_arch_values:
            depends_on(f"py-cupy cuda_arch={arch}", when=f"+cuda cuda_arch={arch}")

    with default_args(type="run"):
        # Spack has no pyhwloc, so the topology comes from lstopo.
        depends_on("hwloc@2:")
        depends_on("hwloc +nvml", when="+cuda")
        depends_on("kahip", when="+order")  # for its program kaffpa
        depends_on("cuda", when="+cuda")  # kernels are compiled on first use, by NVRTC

    conflicts("+cuda cuda_arch=none", msg="name the GPU's architecture, as in cuda_arch=90")
