"""The GPUs that inherited visibility variables leave, read as each vendor's runtime reads them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from rankpin.common.formatting import counted
from rankpin.common.grouping import flat, grouped
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.intel import as_cards, as_tiles

Environ = Mapping[str, str]


def visible(node: Node, environ: Environ) -> Node:
    """The GPUs come in the order in which a program would number them."""
    vendors = grouped(node.gpus, lambda gpu: gpu.vendor)
    if environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-")) and not vendors:
        vendors = {"nvidia": []}  # a sandbox may show no PCI bus at all
    if "nvidia" in vendors and "amd" in vendors:  # then CUDA's variable is not meant for HIP
        environ = {"HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(node.gpus))))} | dict(environ)
    gpus = flat(_FILTERS[vendor](theirs, environ) for vendor, theirs in vendors.items())
    notes = [f"where {gpu.selector} is attached is unknown" for gpu in gpus if not gpu.pci]
    if node.gpus and not gpus:
        notes.append(f"the visibility variables hide all {counted(len(node.gpus), 'GPU')}")
    models = {gpu.model for gpu in vendors.get("nvidia", ())}
    numbered = environ.get("CUDA_VISIBLE_DEVICES", "")[:1].isdigit()
    if len(models) > 1 and numbered and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        notes.append("CUDA_VISIBLE_DEVICES is read in PCI order, although these GPUs differ")
    return replace(node, gpus=tuple(gpus)).noting(*notes)


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip().strip("\"'") for word in text.split(",")))


def _selected(gpus: list[Gpu], text: str, by_name: Callable[[str], Gpu | None]) -> list[Gpu]:
    """As in CUDA and ROCm, the list ends at the first entry that names no GPU."""
    numbered = {gpu.selector: gpu for gpu in gpus}
    chosen = []
    for word in _words(text):
        gpu = numbered.get(word.lstrip("0") or "0") if word.isdecimal() else by_name(word)
        if gpu is None:
            break
        chosen.append(gpu)
    return chosen


def _nvidia(gpus: list[Gpu], environ: Environ) -> list[Gpu]:
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return flat(map(_instances, gpus))
    words = _words(environ["CUDA_VISIBLE_DEVICES"])

    def by_name(word: str) -> Gpu | None:
        if not word.startswith(("GPU-", "MIG-")):
            return None
        uuid = word.removeprefix("MIG-").partition("/")[0]  # older drivers: MIG-GPU-uuid/gi/ci
        parents = (gpu for gpu in gpus if gpu.uuid.startswith(uuid) or word in gpu.instances)
        parent = next(parents, Gpu(words.index(word), "", "nvidia", word))
        part = words.index(word) if word.startswith("MIG-") else None
        return replace(parent, selector=word, part=part)

    return _selected(gpus, environ["CUDA_VISIBLE_DEVICES"], by_name)


def _instances(gpu: Gpu) -> list[Gpu]:
    """A GPU in MIG mode can be used only through its instances."""
    parts = enumerate(gpu.instances)
    return [replace(gpu, selector=uuid, part=part, instances=()) for part, uuid in parts] or [gpu]


def _amd(gpus: list[Gpu], environ: Environ) -> list[Gpu]:
    """ROCr filters first; HIP then counts among what is left."""

    def by_name(word: str) -> Gpu | None:
        if not word.startswith("GPU-"):
            return None
        owners = (gpu for gpu in known if gpu.uuid.lower().startswith(word[4:].lower()))
        return replace(next(owners, Gpu(len(known), "", "amd", word)), selector=word)

    known = gpus
    gpus = sorted(gpus, key=lambda gpu: (len(gpu.selector), gpu.selector))
    if "ROCR_VISIBLE_DEVICES" in environ:
        gpus = _selected(gpus, environ["ROCR_VISIBLE_DEVICES"], by_name)
    names = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    inner = next(filter(None, map(environ.get, names)), None)
    # Slurm sets all of these to the same list, which is meant once and not twice over.
    if inner is None or inner == environ.get("ROCR_VISIBLE_DEVICES"):
        return gpus
    counted_again = [replace(gpu, selector=str(position)) for position, gpu in enumerate(gpus)]
    chosen = _selected(counted_again, inner, by_name)
    return [gpus[int(gpu.selector)] if gpu.selector.isdecimal() else gpu for gpu in chosen]


def _intel(gpus: list[Gpu], environ: Environ) -> list[Gpu]:
    words = [word for word in _words(environ.get("ZE_AFFINITY_MASK", "")) if word]
    dotted = any("." in word for word in words)
    # Level Zero's own default is FLAT.
    mode = environ.get("ZE_FLAT_DEVICE_HIERARCHY", "FLAT" if words and not dotted else "").upper()
    if not words and not mode:
        return gpus
    cards = as_cards(gpus)
    if mode in ("FLAT", "COMBINED"):
        units = as_tiles(cards, flat=True)
    else:
        units = as_tiles(cards) if dotted else cards
    if not words:
        return list(units)
    return [unit for unit in units if {unit.selector, unit.selector.partition(".")[0]} & {*words}]


_FILTERS = {"nvidia": _nvidia, "amd": _amd, "intel": _intel}
