"""The planner's own output beside the bindings that computing centres recommend."""

import pytest

from rankpin.mapper import RankpinError, load_node, plan
from rankpin.mapper.topology.sites import known_sites
from tests.mapper.nodes import cpus_of, gpus_of, memories_of, real, site

LUMI = "49-55 57-63 17-23 25-31 1-7 9-15 33-39 41-47"


@pytest.mark.parametrize(
    ("name", "options", "cpus", "gpus"),
    [
        ("lumi-g", {}, LUMI, "01234567"),
        ("lumi-g", {"cores_per_rank": 1}, "49 57 17 25 1 9 33 41", "01234567"),
        (
            "lumi-g",
            {"cores_per_rank": 6},
            "49-54 57-62 17-22 25-30 1-6 9-14 33-38 41-46",
            "01234567",
        ),
        ("frontier", {}, LUMI, "01234567"),
        ("frontier", {"order": "cpu"}, "1-7 9-15 17-23 25-31 33-39 41-47 49-55 57-63", "45236701"),
        ("perlmutter", {"order": "cpu"}, "0-15 16-31 32-47 48-63", "3210"),
        ("polaris", {"order": "cpu"}, "0-7 8-15 16-23 24-31", "3210"),
        ("alps-gh200", {}, "0-71 72-143 144-215 216-287", "0123"),
        ("dgx-h100", {}, "0-13 14-27 28-41 42-55 56-69 70-83 84-97 98-111", "01234567"),
        ("juwels-booster", {"gpu_local": True}, "18-23 6-11 42-47 30-35", "0123"),
        ("juwels-booster", {}, "12-23 0-11 36-47 24-35", "0123"),
    ],
)
def test_recommended_bindings(name, options, cpus, gpus):
    placed = plan(site(name), **options)
    assert (cpus_of(placed), gpus_of(placed)) == (cpus.split(), list(gpus))


def test_dgx_memory_and_nics():
    placed = plan(site("dgx-h100"))
    assert memories_of(placed) == ["preferred 0"] * 4 + ["preferred 1"] * 4
    assert [rank.nics for rank in placed.ranks] == [
        (f"mlx5_{number}",) for number in (0, 3, 4, 5, 6, 9, 10, 11)
    ]
    assert cpus_of(plan(site("dgx-a100")))[:2] == ["32-39,48-55", "40-47,56-63"]


def test_aurora_with_eight_cores_for_each_tile():
    placed = plan(site("aurora"), cpus="1-48,53-100")
    starts = [*range(1, 49, 8), *range(53, 101, 8)]
    assert cpus_of(placed) == [f"{start}-{start + 7}" for start in starts]
    masks = [rank.env["ZE_AFFINITY_MASK"] for rank in placed.ranks]
    assert masks == [f"{rank // 2}.{rank % 2}" for rank in range(12)]


@pytest.mark.needs("shared")
def test_presets_agree_with_exports_of_the_same_design():
    assert cpus_of(plan(real("tioga-mi250x"), reserve_per_l3=1)) == LUMI.split()
    assert cpus_of(plan(real("juwels-booster-a100"))) == cpus_of(plan(site("juwels-booster")))


def test_each_preset_names_its_source_and_its_doubts():
    assert len(known_sites()) == 9
    for name in known_sites():
        assert not site(name).source.endswith(".yaml")
        assert (
            site(name)
            .notes[0]
            .startswith(f"not confirmed in the description of {site(name).name}: ")
        )


def test_a_centre_adds_and_overrides_sites(tmp_path, monkeypatch):
    (tmp_path / "ours.yaml").write_text("cores: 6")
    (tmp_path / "lumi-g.yml").write_text("cores: 4")
    monkeypatch.setenv("RANKPIN_SITE_PATH", f"{tmp_path / 'absent'}:{tmp_path}")
    assert [len(load_node(site=name).cores) for name in ("ours", "LUMI_G")] == [6, 4]
    with pytest.raises(RankpinError, match=r"did you mean 'frontier'.* lumi-g, ours, perlmutter"):
        load_node(site="fronteer")
