"""The verdicts as tables, JSON and JUnit XML."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from rankpin.common import formats
from rankpin.common.formatting import change, printable, quantity
from rankpin.common.grouping import flat, grouped
from rankpin.jobs.accept.limits import JudgedRate
from rankpin.jobs.accept.parts import parts_of
from rankpin.jobs.accept.suite import UNITS
from rankpin.jobs.accept.verdicts import Acceptance, NodeVerdict
from rankpin.jobs.report.tables import Table


def fleet_table(acceptance: Acceptance, *, with_basis: bool = False) -> Table:
    """A row for each test and model."""

    def cells(alike: Sequence[JudgedRate]) -> list[str]:
        rates = sorted(each.value for each in alike)
        worst = min(alike, key=lambda each: each.margin)
        figure, unit = worst.figure, UNITS[worst.figure.test]
        return [
            figure.test,
            printable(figure.model),
            f"{len(alike):,}",
            quantity(rates[len(rates) // 2], unit),
            quantity(figure.value, unit),
            quantity(worst.limit.least, unit) if worst.limit else "none",
            worst.limit.basis if worst.limit and with_basis else "",
        ]

    figures = flat(node.figures for node in acceptance.nodes)
    groups = grouped(figures, lambda each: (each.figure.test, each.figure.model)).values()
    headers = ("test", "on", "figures", "median", "worst", "its limit", "which is")
    return Table(headers, list(map(cells, groups)), headers[2:6]).without_empty_columns()


def links_table(acceptance: Acceptance) -> Table:
    """Every pair test, the slowest first."""
    rows = [
        [
            printable(" and ".join(each.pair.hosts)),
            each.pair.stage,
            quantity(each.rate, UNITS["link"]) if each.rate else "",
            printable(each.error or ""),
        ]
        for each in sorted(acceptance.pairs, key=lambda each: each.rate or 0)
    ]
    return Table(("pair", "round", "rate", "error"), rows, ("rate",)).without_empty_columns()


def figures_table(node: NodeVerdict) -> Table:
    def cells(judged: JudgedRate) -> list[str]:
        figure, limit, unit = judged.figure, judged.limit, UNITS[judged.figure.test]
        return [
            figure.test,
            figure.part,
            quantity(figure.value, unit),
            change(figure.value / judged.fleet.median) if judged.fleet.size > 1 else "",
            "best pair" if figure.test == "link" else str(len(figure.values)),
            quantity(limit.least, unit) if limit else "none",
            "below the limit" if judged.is_slow else "",
        ]

    headers = ("test", "part", "figure", "from the median", "runs", "limit", "result")
    slow_first = sorted(node.figures, key=lambda each: not each.is_slow)
    return Table(headers, list(map(cells, slow_first)), headers[2:6]).without_empty_columns()


def gpus_table(node: NodeVerdict) -> Table:
    inventory, rows = node.result.after or node.result.before, []
    for gpu in inventory.gpus if inventory else ():
        health, burn = gpu.health, node.result.burns.get(gpu.health.pci)
        link = burn and burn["health"]
        facts = [
            gpu.index,
            health.pci,
            health.serial or health.uuid,
            health.vbios,
            link and link["pcie_lanes"] and f"Gen{link['pcie_generation']}×{link['pcie_lanes']}",
            health.ecc_uncorrected,
            health.remapped_rows,
            burn and burn["hottest_celsius"],
            burn and f"{burn['memory_covered']:.0%}",
            burn and f"{burn['sms_tested']} of {burn['sms']}",
            burn and burn["checksum"],
        ]
        rows.append(["–" if fact is None else printable(str(fact)) for fact in facts])
    identity = ("GPU", "PCI", "serial", "VBIOS", "PCIe")
    counts = ("ECC", "remaps", "°C", "memory tested", "SMs tested")
    return Table((*identity, *counts, "checksum"), rows, counts)


def to_json(acceptance: Acceptance) -> dict[str, Any]:
    links = [
        {"round": each.pair.stage, "hosts": each.pair.hosts, "rate": each.rate, "error": each.error}
        for each in acceptance.pairs
    ]
    return formats.OUTPUT.stamp(
        {
            "level": acceptance.settings.level,
            "exclude": acceptance.exclude,
            "drain": acceptance.drain_commands,
            "notes": acceptance.notes,
            "nodes": list(map(_node_json, acceptance.nodes)),
            "links": links,
        }
    )


def _node_json(node: NodeVerdict) -> dict[str, Any]:
    figures = [
        {
            "test": each.figure.test,
            "part": each.figure.part,
            "value": each.value,
            "unit": UNITS[each.figure.test],
            "runs": len(each.figure.values),
            "limit": each.limit and each.limit.least,
        }
        for each in node.figures
    ]
    inventory = node.result.after or node.result.before
    gpus = [
        {"index": gpu.index, **vars(gpu.health), "burn": node.result.burns.get(gpu.health.pci)}
        for gpu in (inventory.gpus if inventory else ())
    ]
    return {
        "host": node.host,
        "verdict": node.verdict,
        "reasons": node.reasons,
        "notes": node.notes,
        "started": node.result.started or None,
        "figures": figures,
        "parts": parts_of(inventory) if inventory else {},
        "gpus": gpus,
    }


def to_junit(acceptance: Acceptance) -> str:
    """A test case for each node. An untested one is an error, since CI shows a skip as green."""
    verdicts = [node.verdict for node in acceptance.nodes]
    counts = {
        "tests": len(verdicts),
        "failures": verdicts.count("fail"),
        "errors": verdicts.count("untested"),
    }
    root = ElementTree.Element("testsuites")
    name = f"rankpin accept {acceptance.settings.level}"
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(n) for key, n in counts.items()}, name=name
    )
    for node in acceptance.nodes:
        case = ElementTree.SubElement(suite, "testcase", classname="accept", name=node.host)
        if node.verdict != "pass":
            tag = "failure" if node.verdict == "fail" else "error"
            outcome = ElementTree.SubElement(case, tag, type=node.verdict, message=node.reasons[0])
            outcome.text = "\n".join(node.reasons)
        if node.notes:
            ElementTree.SubElement(case, "system-out").text = "\n".join(node.notes)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
