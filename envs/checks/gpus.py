"""Whether a lock's CUDA, device code and hwloc suit the node's driver and GPUs."""

from rankpin.common.grouping import grouped
from rankpin.envs.checks.problem import RESOLVE, LockProblem, Outcomes, names
from rankpin.envs.compatibility import FACTS, numbers
from rankpin.envs.gpus import label, runs_on
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock, Package


def driver(lock: Lock, host: Host) -> Outcomes:
    versions = [package.software.version for package in lock.named("cuda")]
    for package in lock.named(*FACTS["bundles_cuda"]):
        chosen = "".join(package.variants.get("default_cuda", ()))
        if numbers(chosen):
            versions.append(chosen)
        else:
            yield f"{package.software} brings a CUDA of its own, whose version was not checked"
    if host.driver is None:
        if versions:
            yield "the NVIDIA driver is unknown, so CUDA's version was not checked; give --driver"
        return
    for version in dict.fromkeys(versions):
        if numbers(version)[:2] > numbers(host.driver):
            same_major = numbers(version)[:1] == numbers(host.driver)[:1]
            effect = "its PTX and newer driver calls fail" if same_major else "none of it runs"
            yield LockProblem(
                "driver",
                f"the driver supports CUDA up to {host.driver}, not {version}: {effect}",
                "update the driver, or let `rankpin env init` choose CUDA on this node",
            )


def gpu_architecture(lock: Lock, host: Host) -> Outcomes:
    if host.gpus is None:
        if lock.named("cuda", "hip", *FACTS["bundles_cuda"]):
            yield "found no GPU, so the GPU architecture and hwloc's back end were not checked"
        return
    vendor = FACTS["vendors"][host.gpus.vendor]
    if "variant" not in vendor:
        return
    if not host.gpus.architectures:
        yield "cannot tell the GPU's architecture, so it was not checked; name it with --gpu"
        return
    variant = vendor["variant"]
    wanted = ",".join(host.gpus.architectures)
    fix = f"set {variant}={wanted} in spack.yaml, and run {RESOLVE}"
    having = [package for package in lock.needed_to_run if variant in package.variants]
    for values, packages in grouped(having, lambda package: package.variants[variant]).items():
        if values != ("none",):
            for gpu in host.gpus.architectures:
                if not any(runs_on(value, gpu) for value in values):
                    built = f"{variant}={','.join(values)} in {names(packages)}"
                    yield LockProblem(
                        "gpu-architecture", f"the GPU is {label(gpu)}, but {built}", fix
                    )
        elif untargeted := [each for each in packages if _has_device_code(each, vendor["part"])]:
            problem = (
                f"+{vendor['part']} with no architecture ({variant}=none) in {names(untargeted)}, "
                "whose kernels are then built for the compiler's default GPU"
            )
            yield LockProblem("gpu-architecture", problem, fix)


def gpu_vendor(lock: Lock, host: Host) -> Outcomes:
    """A stack with builds for both vendors, or for neither, is no mistake."""
    if host.gpus is None:
        return
    wanted = FACTS["vendors"][host.gpus.vendor]["part"]
    if any(_has_device_code(package, wanted) for package in lock.needed_to_run):
        return
    for vendor in FACTS["vendors"].values():
        targeted = (each for each in lock.needed_to_run if vendor.get("variant") in each.variants)
        if built := names(each for each in targeted if _has_device_code(each, vendor["part"])):
            yield LockProblem(
                "gpu-architecture",
                f"the node's GPUs need +{wanted}, but there is only +{vendor['part']}, in {built}",
                f"build for +{wanted} in spack.yaml, and run {RESOLVE}",
            )


def _has_device_code(package: Package, gpu_variant: str) -> bool:
    if package.external or package.name in FACTS["no_device_code"]:
        return False
    return package.has(gpu_variant)


def hwloc_back_end(lock: Lock, host: Host) -> Outcomes:
    """An hwloc that is there only for MPI's sake needs no back end."""
    if host.gpus is None:
        return
    back_end = FACTS["vendors"][host.gpus.vendor]["hwloc"]
    lacking = [hwloc for hwloc in lock.named("hwloc") if not hwloc.has(back_end)]
    for software, copies in grouped(lacking, lambda hwloc: hwloc.software).items():
        problem = f"{software} lacks +{back_end}, so its lstopo cannot name this node's GPUs"
        if lock.named("py-rankpin") or any(hwloc.hash in lock.roots for hwloc in copies):
            fix = f"require hwloc +{back_end} in spack.yaml, and run {RESOLVE}"
            yield LockProblem("hwloc", problem, fix)
        else:
            yield problem
