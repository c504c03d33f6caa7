"""The command fleetcheck-gpu on the real card."""

import json
import os
import subprocess
import sys

from tests.support.command import COMMAND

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
