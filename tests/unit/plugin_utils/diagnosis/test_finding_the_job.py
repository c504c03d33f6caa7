"""gpu_job as people type it, and what Slurm lists for the jobs that the slow tests' Slurm cannot run."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.job_lookup import find_slurm_job
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.job import Hosts, Pods, SlurmJob, parse_job
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.simulated_job import user_job

FORGOTTEN = "slurm_load_jobs error: Invalid job id specified"


@pytest.mark.parametrize(
    ("written", "job"),
    [
        (1234, SlurmJob("1234")),
        (" 1234_5\n", SlurmJob("1234_5")),
        ("1234+1", SlurmJob("1234+1")),
        ("job 1234", SlurmJob("1234")),
        ("ml/job-name=llama", Pods("ml", "job-name=llama")),
        ("ml app.kubernetes.io/name=llama", Pods("ml", "app.kubernetes.io/name=llama")),
        ("ml/app.kubernetes.io/name in (a, b),!old", Pods("ml", "app.kubernetes.io/name in (a, b),!old")),
        ({"namespace": "ml", "selector": "a=b"}, Pods("ml", "a=b")),
        ('{"namespace": "ml", "selector": "a=b"}', Pods("ml", "a=b")),
        ("n[08-10,3],login", Hosts(["n08", "n09", "n10", "n3", "login"])),
        ("n1 n2, n1", Hosts(["n1", "n2"])),
        (["n[1-2]", "10.0.0.1"], Hosts(["n1", "n2", "10.0.0.1"])),
    ],
)
def test_the_forms_of_gpu_job(written, job):
    assert parse_job(written) == job


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (None, "Name the job"),
        (True, "Name the job"),
        ("1234.0", "without a step"),
        ("1234,1235", "the id of one job"),
        ("job-name=llama", "lacks its namespace"),
        ("1234_[1-4]", "one task of an array"),
        ("n[1-4", "is no list of hosts"),
        ("n[4-1]", "is no list of hosts"),
        ("n[1-999999999]x[1-999999999]", "more than 20,000 nodes"),
        ("ml/--kubeconfig=x", "the selector"),
        ({"namespace": "ml"}, "the selector"),
        ("n" * 70_000, "longer than"),
    ],
)
def test_a_bad_gpu_job_is_refused(written, cause):
    with pytest.raises(BadInput, match=cause):
        parse_job(written)


def find(job_id, queue="", accounting="", accounting_error=None):
    def run(commands):
        ((program, *arguments),) = commands
        assert f"--jobs={job_id}" in arguments
        if program == "squeue":
            return [{"output": queue, "error": None if queue else FORGOTTEN}]
        return [{"output": accounting, "error": accounting_error}]

    return find_slurm_job(run, SlurmJob(job_id))


def test_a_heterogeneous_job_has_the_nodes_and_ids_of_all_its_parts():
    found = find("7", "7+0|7|RUNNING|100|900|n[1-2]\n7+1|8|RUNNING|100|900|n5\n")
    assert (found.nodes, found.slurm_ids, found.period) == (["n1", "n2", "n5"], ["7", "8"], None)


def test_a_job_that_the_queue_has_forgotten_comes_from_the_accounting():
    found = find("7", accounting="7|7|CANCELLED by 0|100|200|n[1-2]\n")
    assert (found.nodes, found.period) == (["n1", "n2"], {"start": 100, "end": 200, "state": "CANCELLED"})


def test_a_requeued_job_is_diagnosed_in_its_last_attempt():
    attempts = "7|7|NODE_FAIL|100|200|n1\n7|7|NODE_FAIL|300|400|n2\n7|7|PENDING|Unknown|Unknown|None assigned\n"
    found = find("7", "7|7|PENDING|N/A|N/A|\n", attempts)
    assert (found.nodes, found.period) == (["n2"], {"start": 300, "end": 400, "state": "NODE_FAIL"})


def test_an_unknown_job_names_both_places():
    with pytest.raises(BadInput, match=r"queue has no job 7\. sacct says: storage is disabled"):
        find("7", accounting_error="storage is disabled")


def test_no_setting_makes_a_diagnosis_load_a_node():
    given = {"level": "soak", "probes": ["stress"], "internode": True, "stagger": 60}
    given["options"] = {"all": {"duration": "1h", "allow_busy": True}}
    variables = Variables({f"gpu_validate_{key}": value for key, value in given.items()}, lambda value: value)
    plan = make_plan(variables, "validate", 3, False, print, user_job=user_job(1))
    assert (list(plan["probes"]), plan["delay_s"]) == (["health", "host", "network", "watch"], 0)
    assert "duration" not in plan["probes"]["watch"]
