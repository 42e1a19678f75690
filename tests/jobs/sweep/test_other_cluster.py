"""Jobs on another cluster. That takes slurmdbd, so Slurm's clients are stand-ins here."""

import os

CLIENT = """#!/bin/sh
cd "$(dirname "$0")"
echo "$(basename "$0") $1 $2" >>calls
case "$(basename "$0") $1 $2" in
    sbatch*) touch queued; echo '17;gpu' ;;
    'squeue -M gpu') echo 'CLUSTER: gpu'; [ ! -e queued ] || echo '17|N/A|PENDING|Priority' ;;
    'scancel -M gpu') rm queued ;;
    'scontrol -M gpu') echo 'MaxArraySize = 10' ;;
esac
"""


def test_a_job_on_another_cluster_is_found_and_cancelled(sweep, tmp_path, monkeypatch):
    for name in ("sbatch", "squeue", "scancel", "scontrol"):
        (tmp_path / name).write_text(CLIENT)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    text = "directives: [--clusters=gpu]\nworkloads: {kind: command, command: 'true'}"
    assert "submitted job 17:" in sweep(text, "--submit", "--no-wait").stderr
    assert "submitted earlier" in sweep(text, "--submit", "--no-wait").stderr
    assert "stopped job 17" in sweep(text, "--cancel").stderr
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call for call in calls if "-M gpu" not in call] == ["sbatch --parsable "]
    assert not (tmp_path / "queued").exists()
