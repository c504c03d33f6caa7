"""What the history keeps of a diagnosis."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support.history import DAY_S, Diary, finding, found
from tests.support.node import Node
from tests.support.simulated import measure, twin
from tests.support.simulated_job import SimulatedJob, user_job


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path / "reports", days_ago=200)


@pytest.fixture
def job(watched):
    return SimulatedJob(watched, nodes=2)


def diagnose(diary, job, job_id):
    return diary.run(job.facts(), level="passive", user_job=user_job(2, job_id))


def passive(job):
    return {name: {key: facts[key] for key in ("gpu_info", "gpu_health")} for name, facts in job.facts().items()}


def test_a_gpu_that_is_late_in_three_jobs_warns_until_they_are_old(diary, job):
    job.ask_nccl(job.late(13))
    for job_id in ("1", "1", "1", "2"):
        assert found(diagnose(diary, job, job_id)["hosts"]["node02"]) == []
    host = diagnose(diary, job, "3")["hosts"]["node02"]
    assert (host["status"], found(host)) == ("warn", [("job.often_late", job.gpu(13)["pci_address"])])
    assert finding(host, "job.often_late")["message"].startswith("This GPU was the late one in 3 jobs in 90 days")
    assert diary.as_it_stands()["node02"]["status"] == "warn"
    assert diary.run(passive(job))["hosts"]["node02"]["status"] == "warn"
    assert diary.run(passive(job), after_s=91 * DAY_S)["hosts"]["node02"]["status"] == "pass"


@pytest.mark.parametrize(("rank", "readings"), [(0, {}), (5, {"waiting_for_storage": 0.9})])
def test_lateness_that_the_job_explains_is_not_held_against_the_gpu(diary, job, rank, readings):
    job.process(rank).update(readings)
    job.ask_nccl(job.late(rank))
    for job_id in "123":
        document = diagnose(diary, job, job_id)
    assert document["job"]["suspects"][0]["rank"] == rank
    assert document["summary"]["pass"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("readings", "check", "retest"),
    [
        ({"clock_events": {"hardware_thermal": 0.5}}, "job.slowdown", "stress"),
        ({"nvlink_errors": {"failed_recoveries": 5}}, "job.nvlink_errors", "p2p"),
        ({"pcie_errors": {"replays": 500}}, "job.pcie_errors", "pcie"),
    ],
)
def test_a_fault_under_a_job_stands_until_a_load_of_its_kind_passes(diary, job, tmp_path, readings, check, retest):
    job.gpu(9).update(readings)
    expected = [(check, job.gpu(9)["pci_address"])]
    assert found(diagnose(diary, job, "1")["hosts"]["node02"]) == expected
    assert found(diary.run(passive(job))["hosts"]["node02"]) == expected
    loaded = twin(measure(Node(tmp_path / "node", 8, "switches"), ["health", retest]), "node02")
    assert found(diary.host(loaded, "node02")) == []
    assert found(diary.as_it_stands()["node02"]) == []


def test_the_ticket_for_a_link_that_dropped_under_a_job_has_a_retest_that_can_be_run(diary, job):
    job.port(13)["new_errors"] = {"link_downed": 1}
    assert diagnose(diary, job, "1")["hosts"]["node02"]["status"] == "fail"
    assert '"gpu_validate_probes": ["health", "network"]' in (diary.folder / "latest/tickets/node02.txt").read_text()


def test_the_fleets_report_has_a_diagnosis_only_while_all_its_nodes_results_are_the_latest(diary, job):
    answer = diagnose(diary, job.ask_nccl(job.late(13)), "1")["job"]["answer"]
    assert judge_fleet(diary.fleet()).diagnosis["answer"] == answer
    diary.host(passive(job)["node01"], "node01")
    assert judge_fleet(diary.fleet()).diagnosis is None
    assert list(diary.fleet().hosts["node01"].records) == ["health"]


def test_a_slowdown_that_fails_a_passive_run_is_not_cleared_by_an_idle_one(diary, job):
    hot = copy.deepcopy(passive(job)["node01"])
    hot["gpu_health"]["gpus"][0]["clock_events"] = ["hardware_thermal"]
    hot["gpu_health"] = judge_record(PROBES["health"], hot["gpu_health"], {}, {})
    assert diary.run({"node01": hot}, level="passive")["hosts"]["node01"]["status"] == "fail"
    assert '"gpu_validate_probes": ["health", "stress"]' in (diary.folder / "latest/tickets/node01.txt").read_text()
    assert diary.host(passive(job)["node01"], "node01")["status"] == "fail"


def test_the_ticket_names_the_job_for_as_long_as_the_fault_stands(diary, job):
    job.port(13)["new_errors"] = {"link_downed": 1}
    diagnose(diary, job, "4711")
    ticket = diary.folder / "latest/tickets/node02.txt"
    assert "Diagnosis of:  job 4711\n" in ticket.read_text()
    assert "\n  Found in the diagnosis of job 4711.\n" in ticket.read_text()
    diary.run(passive(job))
    assert "Diagnosis of:" not in ticket.read_text()
    assert "\n  Found in the diagnosis of job 4711.\n" in ticket.read_text()
