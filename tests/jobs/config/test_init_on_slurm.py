import os

from tests.tools.cluster import on_slurm

pytestmark = on_slurm


def test_after_init_a_script_needs_nothing_more(cluster, files, tmp_path):
    names = ("RANKPIN_SITE_CONFIG", "XDG_CONFIG_HOME")
    variables = {name: os.environ[name] for name in names} | {"RANKPIN_NO_CONFIG": ""}

    def rankpin(*arguments):
        return cluster.run("rankpin", *arguments, env=variables, cwd=tmp_path)

    done = rankpin("init", "--account", "m1234")
    assert "Partition debug: 1 package" in done.stdout, done.stderr
    script = rankpin("script", "--native", "-N", 2, "--", "printenv", "SLURM_JOB_ACCOUNT")
    assert "masks are for this machine" not in script.stderr
    assert cluster.batch(script.stdout, tmp_path).split() == ["m1234"] * 2

    first = files["user"].read_text()
    assert "give --force" in rankpin("init").stderr
    assert rankpin("init", "--force", "-p", "nowhere").returncode == 2
    assert files["user"].read_text() == first
    assert rankpin("init", "--force").returncode == 0
    assert files["user"].with_name("config.yaml.old").read_text() == first
