"""The playbook diagnose on a real PyTorch job. benchmarks/diagnose.py tries more faults, each ten times."""

import importlib.util

import pytest

from benchmarks.diagnose import diagnose
from benchmarks.training_job import TrainingJob

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_a_pipeline_blames_nobody_and_its_killed_rank_is_named(card, tmp_path):
    with TrainingJob(tmp_path / "job", "pipeline") as job:
        job.wait_for_steps(2)
        healthy = diagnose(job, watch_s=4)
        job.ranks[2].kill()
        job.ranks[2].wait()
        broken = diagnose(job, watch_s=1)
    assert healthy.job["answer"] == "Nothing stands out in the job on n[0-3].", healthy
    assert [(rank["host"], rank["rank"], rank["pid"]) for rank in healthy.job["ranks"]] == [
        (f"n{number}", number, process.pid) for number, process in enumerate(job.ranks)
    ]
    assert all(rank["sm_mhz"] > 0 for rank in healthy.job["ranks"])
    assert broken.named == [("n2", 2, job.ranks[2].pid, "dead")], broken
