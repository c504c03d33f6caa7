import shlex
from pathlib import Path

import pytest
from ansible.inventory.manager import split_host_pattern

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.plain_text import render_text, short_summary
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.alerts import gate_event
from tests.support.reports import cpu_only, unreachable
from tests.support.simulated import as_run, twin


def summary(run):
    return short_summary(Report(run), Path("/runs/1"))


def test_a_fleet_that_passed(sound):
    assert summary(as_run({"a": sound, "b": twin(sound, "b")})).splitlines() == [
        "GPU validation: All 2 nodes passed.",
        "  Nodes: 2 passed",
        "  GPUs:  4 passed",
        "  Label: Simulated",
        "",
        "Report: /runs/1/report.html",
    ]


def test_two_names_that_lead_to_one_machine_are_told(sound):
    text = summary(as_run({"n1": sound, "n2": sound, "n3": twin(sound, "n3")}))
    assert (
        "Same machine: Some of these names lead to the same GPU, so a machine may not have been tested: n[1-2]." in text
    )


def test_a_machine_without_a_gpu_is_told_what_was_tested(sound):
    text = summary(as_run({"localhost": cpu_only(sound)}))
    assert "No GPU was found on 1 node, so the memory test ran on a CPU device." in text
    assert "The NVIDIA probes were skipped: health, pcie, uvm, stress." in text


def test_one_cause_on_many_hosts_is_one_short_line():
    text = summary(as_run({}).apply(unreachable(f"n{2 * number}", f"{number} " * 500) for number in range(500)))
    (line,) = [line for line in text.splitlines() if "host.unreachable" in line]
    assert "(500)" in line
    assert len(line) < 200
    assert "Retest: --limit @/runs/1/retest.txt" in text


@pytest.mark.parametrize("path", ["/my runs/1", "/runs/12:30/1", "/$(id);'/1", "/rack[/1"])
def test_the_retest_option_survives_the_shell_and_ansible(run, path):
    (line,) = [line for line in short_summary(Report(run), Path(path)).splitlines() if line.startswith("Retest: ")]
    _, _, pattern = shlex.split(line)
    assert split_host_pattern(pattern) == [f"@{path}/retest.txt"]


def test_a_run_that_was_judged_again_says_so_and_does_not_deny_its_loads(sound):
    run = as_run({"a": sound})
    run.header |= {"sources": ["20260101T000000Z"], "check_mode": True}
    text = "".join(render_text(Report(run)))
    assert "judged again from 20260101T000000Z" in text
    assert "Check mode: " in text
    assert "No GPU was put under load" not in text


def test_the_summary_is_short_printable_and_worst_first(run):
    lines = short_summary(Report(run), Path("/runs/\x1b")).splitlines()
    assert len(lines) < 23
    assert all(line.isprintable() for line in lines)
    statuses = [line.split()[0] for line in lines if line.startswith(("  FAIL", "  ERROR", "  WARN"))]
    assert list(dict.fromkeys(statuses)) == ["FAIL", "ERROR", "WARN"]


def test_a_run_that_cannot_be_taken_at_face_value_says_so(sound):
    report = Report(as_run({"a": sound}))
    report.document["run"] |= {"partial": True, "drill": True, "check_mode": True}
    text = short_summary(report, Path())
    assert all(f"  {title}: " in text for title in ("Partial run", "Drill", "Check mode"))


def test_the_text_file_has_actions_waivers_and_changes(read):
    text = read("report.txt")
    assert "  node[3,5-6] (3 GPUs): Link 0000:1c:00.0 -> 0000:1d:00.0 runs at x8" in text
    assert "  Next: Reboot the node, so that the link trains again" in text
    assert "The waiver expired on 2020-01-31: Riser on order" in text
    assert "node4 0000:1e:00.0: FP16 rate fell from" in text


def test_a_lone_finding_names_its_part(report_facts):
    (line,) = [line for line in summary(as_run({"a": report_facts[1]})).splitlines() if "memtest.errors" in line]
    assert f"  {report_facts[1]['gpu_info']['gpus'][1]['pci_address']}: " in line


def test_nodes_that_were_not_loaded_are_counted_apart(sound):
    run = as_run({"a": sound, "b": {key: sound[key] for key in ("gpu_info", "gpu_health")}})
    run.hosts["b"].plan["level"] = "passive"
    assert "  Not all loaded: This run put 1 node under load. It left 1 to the passive probes." in summary(run)
    del run.hosts["a"]
    assert "  Passive only: No GPU was put under load on 1 node." in summary(run).splitlines()


@pytest.mark.parametrize(
    ("reason", "retested"), [("warn: gpu.temperature", True), ("fit, but gpu_gate_release is off", False)]
)
def test_a_node_that_the_gate_held_for_its_results_is_retested(sound, reason, retested):
    run = as_run({"a": sound})
    run.apply([gate_event("a", "held", status="warn", reason=reason, needs_retest=retested)])
    assert ("Retest: " in summary(run)) == retested
