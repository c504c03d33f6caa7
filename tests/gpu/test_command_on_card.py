"""The command fleetcheck-gpu on the real card."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.command import COMMAND
from tests.support.waiting import wait_until

_A_JOB = "import cupy, sys; held = cupy.arange(1 << 24); print(flush=True); input(); sys.exit(int(held[5]) != 5)"


def check(level):
    words = [*COMMAND, "check", "--json", "--level", level, "--python", sys.executable]
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}
    return json.loads(subprocess.run(words, capture_output=True, env=os.environ | job).stdout)


def test_a_prolog_loads_the_jobs_gpu(card):
    found = check("prolog")
    assert found["status"] in ("pass", "warn"), found["msg"]
    assert all(found["probes"][probe]["gpus"][0]["tested"] for probe in ("memtest", "pcie", "compute"))


def test_beside_a_job_passive_passes_and_a_prolog_loads_nothing(card):
    with subprocess.Popen([sys.executable, "-c", _A_JOB], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        passive, prolog = check("passive"), check("prolog")
        job.communicate(b"\n")
    assert (passive["status"], job.returncode) == ("pass", 0), passive["msg"]
    assert prolog["msg"].startswith("gpu.busy")
    assert not prolog["probes"]["memtest"]["gpus"][0]["tested"]


def test_a_load_that_was_killed_stands_until_it_has_finished(card):
    journal = Path(os.environ["FLEETCHECK_GPU_JOURNAL"])
    words = [*COMMAND, "check", "--level", "quick", "--python", sys.executable]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as command:
        wait_until(lambda: any(journal.rglob("*.memtest.json")))
        for prober in Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split():
            os.kill(int(prober), signal.SIGKILL)
    passive = check("passive")
    assert (passive["status"], passive["findings"][0]["check"]) == ("error", "history.standing")
    assert "The memtest load did not finish" in passive["msg"]
    assert check("quick")["status"] == check("passive")["status"] == "pass"
