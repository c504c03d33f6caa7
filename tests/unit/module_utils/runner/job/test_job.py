import os
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job import control, launch
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.folder import JobFolder
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.packing import pack, unpack
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.shipment import packed_job_code
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.waiting import processes_of, wait_until


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def start(node, memtest, **changes):
    variables = {
        "gpu_validate_probes": "memtest, uvm",
        "gpu_validate_options": {"all": node.write().options, "memtest": memtest},
    }
    plan = make_plan(Variables(variables, lambda value: value), "validate", 0, False, print)
    plan |= {"validation": "v", "run_id": "r", **changes}
    return launch.start(plan, unpack(packed_job_code())[0])["folder"]


def records(answer):
    return {
        event["record"]["probe"]: event["record"] for event in unpack(answer["events"]) if event["event"] == "record"
    }


@pytest.mark.slow
def test_a_job_that_nobody_cancels_ends_at_its_deadline_with_what_it_had(node):
    node.gpu.stuck_at_zero = [(0, 0)]
    path = start(node, {"duration": "1h"}, deadline_s=10)
    found = records(control.collect(path, 120, str(node.root), "v"))["memtest"]
    assert [each["check"] for each in found["findings"]] == ["memtest.errors", "run.incomplete"]
    assert "deadline" in found["findings"][1]["message"]
    wait_until(lambda: not processes_of(node), 20)  # The answer does not wait for the workers' end.


def test_a_call_whose_answer_cannot_be_lost_leaves_nothing(node):
    path = start(node, {"tests": "solid"})
    answer = control.collect(path, 120, str(node.root), "v", answer_may_be_lost=False)
    assert (answer["kept"], set(records(answer)), os.path.exists(path)) == (False, {"uvm", "memtest"}, False)


def test_results_are_kept_until_a_call_that_did_not_wait(node):
    path = start(node, {"size": "1T"})
    waited = control.collect(path, 120, str(node.root), "v")
    assert {name: record["status"] for name, record in records(waited).items()} == {"uvm": "pass", "memtest": "error"}
    assert os.stat(path).st_mode & 0o777 == 0o700
    assert control.collect(path, 0, str(node.root), "v") == waited | {"kept": False}
    assert not os.path.exists(path)


def test_a_folder_that_others_can_write_or_a_link_is_not_ours(tmp_path):
    ours = JobFolder.create({}, {}).path
    (tmp_path / "fleetcheck-job-link").symlink_to(ours)
    assert (JobFolder.open(str(tmp_path / "fleetcheck-job-link")), JobFolder.open(str(tmp_path))) == (None, None)
    ours.chmod(0o777)
    assert JobFolder.open(str(ours)) is None


def test_cancel_leaves_a_process_that_merely_has_a_jobs_old_number(node):
    folder = JobFolder.create({"host_root": str(node.write().root)}, {})
    folder._append("process", f"{os.getpid()} an-earlier-boot/{os.getpid()}/5")
    assert control.cancel(str(node.root), None, check_mode=True) == []
    assert (
        "rebooted"
        in unpack(control.collect(str(folder.path), 0, str(node.root), "v")["events"])[0]["problem"]["message"]
    )


def test_an_answer_that_unpacks_too_large_is_refused():
    with pytest.raises(ValueError, match="Unterminated"):
        unpack(pack([{"text": "x" * 5000}]), most_bytes=1000)


def test_a_job_that_is_cancelled_as_it_starts_says_so_and_is_not_taken_for_dead(node):
    path = start(node, {"duration": "1h"})
    assert control.cancel(str(node.root), None, check_mode=False)
    events = unpack(control.collect(path, 0, str(node.root), "v")["events"])
    assert {"event": "cancelled"} in events
    assert {"event": "done"} in events


def test_a_job_that_cancel_had_to_kill_counts_as_cancelled(node):
    folder = JobFolder.create({"host_root": str(node.write().root)}, {})
    with subprocess.Popen(["sleep", "60"]) as job:
        folder.save_pid(job.pid)
        assert control.cancel(str(node.root), None, check_mode=False) == [job.pid]
    assert {"event": "cancelled"} in unpack(control.collect(str(folder.path), 0, str(node.root), "v")["events"])


def test_a_job_whose_results_were_sent_keeps_them_and_its_id_but_no_secret(node):
    folder = JobFolder.create({"id": "j1", "probes": {"host": "a secret"}}, {})
    folder.finish()
    folder.keep_only_results()
    assert (control.folder_of("j1"), control.folder_of(None)) == (str(folder.path), None)
    assert folder.events() == [{"event": "done"}]
    assert sum(path.stat().st_size for path in folder.path.iterdir()) < 1000
    assert not any(b"secret" in path.read_bytes() for path in folder.path.iterdir())
