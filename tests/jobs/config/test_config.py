import json
import os
import subprocess

import pytest

from rankpin.jobs.config.settings import load_config
from rankpin.jobs.slurm.batch import Job, with_defaults
from tests.jobs.ranks import as_rank, run

LUMI = "site: lumi-g\npartition: standard-g\n"


def plan(rankpin, *flags):
    done = rankpin("plan", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["ranks"]


def test_each_scope_overrides_the_one_before_and_flags_override_all(files, rankpin):
    files["site"].write_text(LUMI + "account: centre\nmodules: [LUMI/24.03, partition/G]\n")
    files["user"].write_text("account: mine\ndirectives: qos=debug\n")
    files["project"].write_text("account: ours\n")
    script = rankpin("script", "-N", 4, "--", "true").stdout
    for line in ("--account=ours", "--partition=standard-g", "--qos=debug", "--gpus-per-node=8"):
        assert f"#SBATCH {line}\n" in script
    assert "module load LUMI/24.03 partition/G" in script
    assert "--account=flag\n" in rankpin("script", "-A", "flag", "true").stdout


def test_an_empty_value_cancels_a_weaker_one(files, rankpin):
    files["site"].write_text("account: centre\n")
    files["user"].write_text("account:\n")
    files["project"].write_text("# account: ours\n")
    assert "--account" not in rankpin("script", "true").stdout


def test_a_flag_or_a_stronger_file_replaces_the_node(files, rankpin):
    files["site"].write_text(LUMI)
    assert len(plan(rankpin)) == 8
    assert len(plan(rankpin, "--topology", "numa:3 core:2 pu:1")) == 3
    files["project"].write_text("topology: node.txt\n")
    files["project"].with_name("node.txt").write_text("numa:2 core:2 pu:1")
    assert len(plan(rankpin)) == 2


@pytest.mark.parametrize("flags", [["-p", "small"], ["--directive", "partition=small"]])
def test_the_node_is_not_taken_for_another_partitions(flags, files, rankpin):
    files["site"].write_text(LUMI)
    assert "--gpus-per-node" not in rankpin("script", *flags, "true").stdout
    files["user"].write_text("partition: small\n")
    assert load_config().node(None, None) == (None, None)


def test_placement_defaults_yield_to_flags(files, rankpin):
    files["user"].write_text(LUMI + "placement: {cores-per-rank: 2, memory: bind, gpus: [0, 1]}")
    assert [(len(r["cpus"]), r["memory"]["policy"]) for r in plan(rankpin)] == [(2, "bind")] * 2
    assert len(plan(rankpin, "-c", 3)[0]["cpus"]) == 3
    assert len(plan(rankpin, "--no-defaults")) == 8


def test_a_job_does_not_take_again_a_default_that_its_flags_overrode(files, rankpin):
    files["user"].write_text("placement: {memory: bind}")
    script = rankpin("script", "--memory", "auto", "true").stdout
    assert "--no-defaults" in script
    assert "--memory" not in script


@pytest.mark.needs("linux")
def test_exec_follows_the_file_as_it_comes_and_changes(files):
    def threads(*flags):
        argv = ["rankpin", "exec", *flags, "--", "printenv", "OMP_NUM_THREADS"]
        return subprocess.check_output(argv, text=True).strip()

    plain = threads()
    files["project"].write_text("placement: {threads_per_rank: 71}")
    assert threads() == threads() == "71"
    files["project"].write_text("placement: {threads_per_rank: 100}")
    assert threads() == "100"
    assert threads("--no-defaults") == plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site: lumi-g\nacount: a", "line 2: unknown key 'acount' (did you mean 'account'?)"),
        ("placement:\n  memry: bind", "line 2: unknown key 'memry' (did you mean 'memory'?)"),
        ("placement:\n\n  smt: two", "line 3: smt: "),
        ("site: lumi-h", "line 1: site: unknown site 'lumi-h'"),
        ("site: lumi-g\ntopology: n.xml", "line 2: topology: `site` and `topology` each name"),
        ("directives:\n  - #SBATCH --qos=debug", "line 2: directives: YAML reads #SBATCH"),
        ("directives:\n  #SBATCH --qos=debug", "line 1: directives: YAML reads #SBATCH"),
        ("directives: [partition=gpu]", "write `partition: NAME`"),
        ("directives: ['#SBATCH -q debug -A m1']", "write `account: NAME`"),
        ("format: 2", "upgrade rankpin"),
    ],
)
def test_a_fault_is_refused_with_its_line(text, message, files, rankpin):
    files["user"].write_text(text)
    done = rankpin("plan")
    assert done.returncode == 2
    assert str(files["user"]) in done.stderr
    assert message in done.stderr


@pytest.mark.needs("root")
def test_a_strangers_file_in_a_public_folder_is_ignored(files):
    files["project"].write_text("account: theirs")
    os.chown(files["project"], 12345, 12345)
    assert load_config().get("account") == "theirs"
    files["project"].parent.chmod(0o1777)
    assert load_config().get("account") is None


def test_doctor_shows_where_each_setting_comes_from(files, rankpin):
    files["site"].write_text(LUMI)
    files["user"].write_text("\npartition: standard-g")
    checks = json.loads(rankpin("doctor", "--json").stdout)["checks"]
    details = {check["subject"]: check["detail"] for check in checks}
    assert details["Setting site"] == f"lumi-g, from {files['site']}:1"
    assert details["Setting partition"] == f"standard-g, from {files['user']}:2"


def test_doctor_says_that_a_named_site_file_is_missing(files, rankpin):
    checks = json.loads(rankpin("doctor", "--json").stdout)["checks"]
    assert [c["status"] for c in checks if str(files["site"]) in c["detail"]] == ["warning"]


def header(done):
    assert done.returncode == 0, done.stderr
    return {line[8:] for line in done.stdout.splitlines() if line.startswith("#SBATCH")}


def test_flags_override_configured_directives(files, rankpin):
    configured = ["-t 30 --qos=debug", "--gres=gpu:4", "--job-name=a", "--output=a", "--array=1-2"]
    files["user"].write_text(f"directives: {configured}")
    assert header(rankpin("script", "true")) >= set(configured)
    flags = ["--time=60", "--gpus-per-node=2", "--job-name=b", "--output=b", "--array=7"]
    common = ["--nodes=1", "--ntasks-per-node=2", "--exclusive", "--mem=0", "--qos=debug"]
    assert header(rankpin("script", *flags, "true")) == {*flags, *common}


def test_a_sweep_keeps_its_own_log_and_the_configured_type_of_gpu(files):
    files["user"].write_text("directives: [output=all.log, qos=debug, gpus-per-node=a100:4]")
    job = with_defaults(Job(gpus_per_node="4"), load_config())
    assert job.directives == ("qos=debug", "gpus-per-node=a100:4")


def test_either_way_of_choosing_the_policy_overrides_the_other(files):
    files["site"].write_text("placement: {mpibind: 'smt:1'}")
    assert load_config().request({"policy": "auto"}).policy == "auto"
    assert load_config().request({"policy": "mpibind"}).mpibind == "smt:1"
    files["user"].write_text("placement: {policy: remote}")
    assert load_config().request({}).policy == "remote"
    assert load_config().request({"mpibind": "smt:2"}).policy == "mpibind"


def test_an_empty_placement_or_text_cancels_too(files):
    files["site"].write_text("account: centre\nplacement: {memory: bind}")
    files["user"].write_text("account: ''\nplacement:")
    assert (load_config().get("account"), load_config().placement) == (None, {})


@pytest.mark.needs("linux")
def test_defaults_are_not_the_other_flags_of_a_second_exec(files, crossed):
    files["user"].write_text("placement: {threads_per_rank: 71}")
    first = ("rankpin", "exec", crossed.flag, "--threads-per-rank=5")
    done = run(*first, *crossed.exec, "printenv", "OMP_NUM_THREADS", env=as_rank(0))
    assert (done.stdout, done.stderr) == ("5\n", "")


@pytest.mark.needs("linux")
def test_a_damaged_file_does_not_stop_a_rank_that_takes_no_defaults(files):
    files["user"].write_text("acount: a")
    statuses = [run("rankpin", "exec", f, "true").returncode for f in ("--no-defaults", "--strict")]
    assert statuses == [0, 2]


def test_init_wants_the_partition_by_its_flag(files, rankpin):
    assert "with --partition" in rankpin("init", "--directive", "partition=gpu").stderr
