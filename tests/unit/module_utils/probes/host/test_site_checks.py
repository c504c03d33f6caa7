import os
import re
import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core import processes
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.probes import checks, finding, record, run_module
from tests.support.waiting import wait_until


def one(node, command, **more):
    given = [{"name": "Mine-1", "command": command, **more}]
    return run_probe(PROBES["host"], node.write().options | {"site_checks": given})["gpu_host"]


def test_each_check_gives_its_own_finding_through_the_module(node):
    given = [
        {"name": "good", "command": "echo fine"},
        {"name": "bad", "command": "echo first; echo '{{ 7 * 7 }} last' >&2; exit 3"},
        {"name": "mild", "command": ["test", "a b", "=", "a"], "on_failure": "warn"},
    ]
    result = run_module("host", node, site_checks=given)
    found = result["ansible_facts"]["gpu_host"]
    assert (result["failed"], checks(found)) == (True, [("site.bad", "fail"), ("site.mild", "warn")])
    assert result["msg"].startswith(
        "fail: site.bad: The command ended with status 3. Its output ends: first {{ 7 * 7 }} last"
    )
    assert [each["output"] for each in found["node"]["site_checks"]] == [None, "first\n{{ 7 * 7 }} last\n", ""]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-command-here", "not found"),
        (["no-such-command-here"], "could not be started"),
        ("echo \0", "could not be started"),
        ("kill -9 $$", "died of signal 9"),
        ("echo so far; exec >&- 2>&-; sleep 60", "did not end within 0.5 s. Its output ends: so far"),
        ("yes", "did not end within"),
        ("read line", "status 1"),
        (False, "status 1"),
    ],
)
def test_whatever_is_no_clean_end_is_no_pass(node, command, words):
    found = one(node, command, timeout=0.5)
    assert (found["status"], words in finding(found, "site.Mine-1")["message"]) == ("fail", True)


def test_long_or_binary_output_is_cut_to_its_end(node):
    flood = "import os; os.write(1, b'x' * 300000 + b'\\xff\\x1b[2J the end'); exit(1)"
    found = one(node, [sys.executable, "-c", flood])
    output = found["node"]["site_checks"][0]["output"]
    assert (len(output), output[-13:]) == (64 * 1024 - 1, "x [2J the end")
    assert len(found["findings"][0]["message"]) < 500


def test_what_a_check_leaves_running_neither_holds_it_up_nor_survives(node, tmp_path):
    assert one(node, f"sleep 600 & echo $! > {tmp_path}/pid")["status"] == "pass"
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: processes.process_identity(pid) is None)


def test_in_check_mode_nothing_is_run(node, tmp_path):
    found = record("host", node, check_mode=True, site_checks=[{"name": "a", "command": f"touch {tmp_path}/ran"}])
    assert (checks(found, skips=True), (tmp_path / "ran").exists()) == ([("site.a", "skip")], False)


def test_judging_again_gives_the_same_findings(node):
    found = one(node, "false")
    assert judge_record(PROBES["host"], found, {}, {}) == found


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["true"], "is no site check"),
        ([{"command": "true"}], "name is"),
        ([{"name": "a b", "command": "true"}], "name is"),
        ([{"name": "a"}], "command is"),
        ([{"name": "a", "command": " "}], "command is"),
        ([{"name": "a", "comand": "true"}], "Did you mean command"),
        ([{"name": "a", "command": "true", "on_failure": "ignore"}], "fail, warn"),
        ([{"name": "a", "command": "true", "timeout": 0}], "above zero"),
        ([{"name": "a", "command": "true"}, {"name": "A", "command": "false"}], "Two different"),
        ([{"name": f"n{number}", "command": "true"} for number in range(51)], "the most is 50"),
    ],
)
def test_bad_site_checks_are_refused_with_the_cause(given, cause):
    with pytest.raises(BadInput, match=cause):
        PROBES["host"].parameters({"site_checks": given})


def test_the_jobs_deadline_allows_for_their_timeouts_and_leaving_the_probe_out_is_said():
    def plan(warn=print, **variables):
        variables["gpu_validate_site_checks"] = '[{"name": "long", "command": "true", "timeout": "5h"}]'
        return make_plan(Variables(variables, lambda value: value), "validate", 0, False, warn)

    warnings = []
    assert plan()["deadline_s"] > 5 * 3600 > plan(warnings.append, gpu_validate_probes="health")["deadline_s"]
    assert warnings == ["gpu_validate_site_checks has no effect, as the host probe does not run."]


@pytest.mark.slow
def test_they_are_joined_waived_gated_and_reported(fleet):
    fleet.vars |= {"gpu_validate_site_checks": [{"name": "common", "command": "true"}]}
    broken = {"gpu_validate_site_checks_storage": {"name": "NFS-home", "command": "echo stale handle; false"}}
    fleet.add("sound")
    fleet.add("broken", **broken)
    fleet.add("excused", **broken, gpu_validate_waivers=[{"check": "site.NFS-home", "reason": "Known"}])
    ran = fleet.play("onboard", gpu_validate_probes=["health", "host"], gpu_gate_require_probes=["host"])
    assert fleet.verdicts() == {"sound": "pass", "broken": "fail", "excused": "pass"}
    assert "broken: would be held (fail: site.NFS-home)" in ran.stdout
    assert "2 admitted, 1 would be held" in ran.stdout
    assert "stale handle" in (fleet.latest / "report.html").read_text()
    assert [each["name"] for each in fleet.report()["hosts"]["broken"]["probes"]["host"]["node"]["site_checks"]] == [
        "common",
        "NFS-home",
    ]


def test_the_modules_options_do_not_reach_the_system_log(node, tmp_path):
    """The stand-in for syslog writes to a file."""
    (tmp_path / "sitecustomize.py").write_text(
        f"import syslog\nsyslog.syslog = lambda *message: open('{tmp_path}/syslog', 'a').write(message[-1])\n"
        "syslog.syslog('started')"
    )
    environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = run_module("host", node, environment=environment, site_checks=[{"name": "a", "command": "true hunter1"}])
    assert result["ansible_facts"]["gpu_host"]["parameters"]["site_checks"][0]["command"] == "(not saved)"
    assert set(re.findall("started|hunter", (tmp_path / "syslog").read_text())) == {"started"}
