from dataclasses import replace
from xml.etree import ElementTree

import pytest

from rankpin.mapper import draw, plan
from tests.mapper.nodes import generated, site
from tests.prerequisites import ROOT

SVG = "{http://www.w3.org/2000/svg}"


def chips(picture):
    """The fills of each tile, by its label."""
    return {
        group.findtext(f"{SVG}text"): [rect.get("fill") for rect in group.findall(f"{SVG}rect")][
            :-1
        ]
        for group in ElementTree.fromstring(picture).iter(f"{SVG}g")
        if group.find(f"{SVG}title") is not None
    }


def test_cores_gpus_and_nics_have_their_ranks_colours():
    fills = chips(draw(site("frontier"), plan(site("frontier"))))
    assert fills["rank 0"] == fills["GPU 0"] == fills["49"] != fills["57"]
    assert fills["cxi0"] == fills["rank 0"] + fills["rank 1"]
    assert fills["48"] == fills["off limits"]
    assert len({fills[f"rank {rank}"][0] for rank in range(8)}) == 8


@pytest.mark.parametrize("seed", range(20))
def test_every_part_is_drawn(seed):
    node = generated(seed)
    parts = {str(core.cpus[0]) for core in node.cores} | {f"GPU {gpu.index}" for gpu in node.gpus}
    assert parts <= chips(draw(node, plan(node) if seed % 2 else None)).keys()


def test_a_name_stays_text():
    picture = draw(replace(site("polaris"), name="<script>&\x00", cpu_model=""))
    assert ElementTree.fromstring(picture).findtext(f"{SVG}title") == "<script>& "


def test_the_picture_in_the_docs_is_current():
    assert (ROOT / "docs/frontier.svg").read_text() == draw(
        site("frontier"), plan(site("frontier"))
    )
