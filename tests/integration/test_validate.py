"""The main job, through the real playbooks and callback."""

import json
import re

import pytest
import yaml

from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT, TESTS
from tests.support.probes import checks
from tests.support.sshd import free_port
from tests.support.waiting import processes_of

CALLBACK = {"ANSIBLE_CALLBACKS_ENABLED": "fleetcheck.gpu.report"}


def failed_hosts(output):
    return set(re.findall(r"^(\S+) +: .*failed=[1-9]", output, re.MULTILINE))


def own_play(*tasks, **keywords):
    return [{"hosts": "all", "gather_facts": False, "tasks": list(tasks), **keywords}]


def probe(name="gpu_uvm_probe", **keywords):
    options = {key: f"{{{{ gpu_validate_options.all.{key} }}}}" for key in ("python", "host_root", "kernel_log")}
    return {f"fleetcheck.gpu.{name}": options, **keywords}


@pytest.mark.slow
@pytest.mark.versions
def test_a_fleet_over_ssh_is_judged_reported_and_judged_again(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    fleet.environment |= CALLBACK  # Loaded twice, it must still write one run.
    fleet.add("good").gpu.answer("GetSerial", "{{ 7 * 7 }}")
    fleet.vars["gpu_validate_min_d2h_gbs"] = 1
    fleet.add("strict", gpu_validate_min_d2h_gbs=58, gpu_validate_model_thresholds={"H100 SXM": {}})
    fleet.add("narrow", layout="direct").gpu.trained_at(5, 8)
    fleet.add("lost", gpus=2).log += "[ 4000.0] NVRM: Xid (PCI:0000:00:07): 79, pid=1, {{ 7 * 7 }} fell off\n"
    fleet.add("down", ansible_port=free_port())
    ran = fleet.play()
    assert fleet.verdicts() == {"good": "pass", "narrow": "fail", "lost": "fail", "down": "error", "strict": "fail"}
    assert (ran.returncode, failed_hosts(ran.stdout)) == (2, {"narrow", "lost", "down", "strict"})
    assert "all the words of 'H100 SXM'" in ran.stdout
    assert fleet.report()["hosts"]["good"]["info"]["gpus"][0]["serial"] == "{{ 7 * 7 }}"
    assert set(fleet.nodes["lost"].loaded()) == {"0000:00:06.0"}
    assert not any(map(processes_of, fleet.nodes.values()))
    first = fleet.latest.resolve()
    of_the_history = ("history.sqlite", "history.sqlite.alerts", "history.sqlite.lock")
    assert {path.name for path in first.parent.iterdir()} == {first.name, "latest", "fleet.prom", *of_the_history}
    assert "report.html" in ran.stdout

    source = (first / "results.jsonl").read_bytes()
    waivers = [{"check": "pcie.width", "reason": "By design"}]
    ran = fleet.play(
        "report",
        gpu_report_from=str(first),
        gpu_validate_waivers=waivers,
        gpu_validate_thresholds="pcie_warn_percent=30 pcie_fail_percent=20",
    )
    assert fleet.verdicts() == {"good": "pass", "narrow": "pass", "lost": "fail", "down": "error", "strict": "fail"}
    assert (ran.returncode, (first / "results.jsonl").read_bytes()) == (0, source)


@pytest.mark.versions
def test_bad_settings_on_one_host_stop_the_run_before_any_load(fleet):
    fleet.add("a")
    fleet.add("b", gpu_validate_expected_gpu_count="eight")
    ran = fleet.play()
    assert (ran.returncode != 0, "expected_gpu_count is 'eight'" in ran.stdout) == (True, True)
    assert (fleet.nodes["a"].loaded(), list(fleet.latest.parent.iterdir())) == ([], [])


def test_a_report_folder_that_cannot_be_written_stops_the_run_before_any_load(fleet):
    fleet.add("a")
    ran = fleet.play(gpu_report_dir="hosts.yml/reports")
    assert (ran.returncode != 0, "cannot be written" in ran.stdout, fleet.nodes["a"].loaded()) == (True, True, [])


def test_a_batch_size_that_the_play_cannot_see_is_refused(fleet):
    fleet.add("a", gpu_validate_batch_size=1)
    assert ("Give it with -e" in fleet.play().stdout, fleet.nodes["a"].loaded()) == (True, [])


@pytest.mark.slow
@pytest.mark.versions
def test_a_pattern_that_matches_no_host_is_no_success(fleet):
    fleet.add("a")
    ran = fleet.play(gpu_hosts="gpus")
    assert (ran.returncode != 0, "No host matches" in ran.stdout) == (True, True)


@pytest.mark.slow
def test_check_mode_loads_nothing_and_leaves_latest_alone(fleet):
    fleet.add("a")
    fleet.add("left_out")
    ran = fleet.play("validate", "--check", "--limit", "a")
    (run,) = fleet.latest.parent.iterdir()
    hosts = json.loads((run / "report.json").read_text())["hosts"]
    assert (ran.returncode, fleet.nodes["a"].loaded(), list(hosts)) == (0, [], ["a"])
    assert checks(hosts["a"]) == [("coverage.untested", "warn")]


@pytest.mark.slow
def test_the_role_in_ones_own_play_gives_facts_and_names_the_callback_setting(fleet):
    fleet.add("a").gpu.answer("GetSerial", "{{ 7 * 7 }}")
    fleet.add("b").gpu.corrupts_managed = True
    facts = (
        "{{ [ansible_facts.gpu_verdict.status, ansible_facts.gpu_uvm.status, ansible_facts.gpu_info.gpus[0].serial] }}"
    )
    ran = fleet.play(
        own_play(
            {"ansible.builtin.import_role": {"name": "fleetcheck.gpu.gpu_validate"}},
            {"ansible.builtin.debug": {"msg": "{{ inventory_hostname }}=" + facts}},
            vars={"gpu_validate_probes": "{{ ['uvm'] }}", "gpu_fail_hosts": False},
        )
    )
    assert (ran.returncode, fleet.latest.parent.exists()) == (0, False)
    assert "callbacks_enabled" in ran.stdout
    assert "a=['pass', 'pass', '{{ 7 * 7 }}']" in ran.stdout
    assert "b=['fail', 'fail', " in ran.stdout


@pytest.mark.parametrize(("unfit", "any_errors_fatal"), [("b", "0"), ("b", "1"), ("ab", "0")])
@pytest.mark.slow
@pytest.mark.versions
def test_every_host_gets_its_facts_though_it_or_another_fails(fleet, unfit, any_errors_fatal):
    cache = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(fleet.root / "cache")}
    fleet.environment |= cache | {"ANSIBLE_ANY_ERRORS_FATAL": any_errors_fatal}
    for name in "ab":
        fleet.add(name).gpu.corrupts_managed = name in unfit
    ran = fleet.play(gpu_validate_probes="uvm")
    assert (ran.returncode, failed_hosts(ran.stdout)) == (2, set(unfit)), ran.stdout
    saved = map(json.loads, (fleet.latest / "results.jsonl").read_text().splitlines())
    expected = {name: "fail" if name in unfit else "pass" for name in "ab"}
    assert {event["host"]: event["verdict"]["status"] for event in saved if "verdict" in event} == expected
    facts = "{{ inventory_hostname }}={{ ansible_facts.gpu_verdict.status }},{{ ansible_facts.gpu_uvm.status }}"
    cached = fleet.play(own_play({"ansible.builtin.debug": {"msg": facts}})).stdout
    assert all(f"{name}={status},{status}" in cached for name, status in expected.items()), cached


@pytest.mark.slow
@pytest.mark.versions
def test_modules_in_ones_own_play_are_reported_under_serial_async_and_no_log(fleet):
    fleet.environment |= CALLBACK
    fleet.vars["ansible_async_dir"] = str(fleet.root / "async")
    for name in ("good", "hidden", "cpu", "early"):
        fleet.add(name)
    fleet.add("broken").gpu.corrupts_managed = True
    fleet.play(
        own_play(
            {"ansible.builtin.fail": {"msg": "Earlier trouble"}, "when": "inventory_hostname == 'early'"},
            probe(when="inventory_hostname in ['good', 'broken']", poll=1, **{"async": 120}),
            probe("gpu_health", when="inventory_hostname == 'hidden'", no_log=True),
            serial=3,
            order="sorted",
        )
    )
    hosts = fleet.report()["hosts"]
    assert fleet.verdicts() == {"good": "pass", "broken": "fail", "hidden": "error", "early": "error"}
    assert (list(hosts["good"]["probes"]), "Earlier trouble" in hosts["early"]["msg"]) == (["uvm"], True)


@pytest.mark.slow
@pytest.mark.versions
def test_the_role_under_the_free_strategy(fleet):
    fleet.environment |= CALLBACK
    fleet.add("good")
    fleet.add("broken").gpu.corrupts_managed = True
    ran = fleet.play(own_play(roles=["fleetcheck.gpu.gpu_validate"], strategy="free"), gpu_validate_probes="uvm")
    assert (fleet.verdicts(), failed_hosts(ran.stdout)) == ({"good": "pass", "broken": "fail"}, {"broken"})


@pytest.mark.slow
def test_under_the_free_strategy_a_later_judging_does_not_change_what_a_host_was_told(fleet):
    """With one fork, `a` is judged alone, and turns out to be an outlier only when `b` judges the fleet."""
    fleet.environment |= CALLBACK
    fleet.add("a", gpus=4).gpus[0].rates |= {"h2d_gbs": 49.0}
    fleet.add("b", gpus=4)
    play = own_play({"ansible.builtin.import_role": {"name": "fleetcheck.gpu.gpu_validate"}}, strategy="free")
    ran = fleet.play(play, "--forks=1", gpu_validate_probes="pcie", gpu_validate_fail_on_outliers=True)
    assert failed_hosts(ran.stdout) == {name for name, status in fleet.verdicts().items() if status != "pass"}
    assert fleet.verdicts()["b"] == "pass"


@pytest.mark.parametrize("whole_playbook", [False, True])
@pytest.mark.slow
@pytest.mark.versions
def test_a_condition_that_leaves_out_the_first_host_still_has_the_others_judged(fleet, whole_playbook):
    fleet.environment |= CALLBACK
    for name in ("first", "good", "broken"):
        fleet.add(name).gpu.corrupts_managed = name == "broken"
    when = {"when": "inventory_hostname != 'first'"}
    play = own_play({"ansible.builtin.import_role": {"name": "fleetcheck.gpu.gpu_validate"}, **when})
    if whole_playbook:
        play = [{"ansible.builtin.import_playbook": "fleetcheck.gpu.validate", **when}]
    baseline = str(TESTS / "saved_runs/format-1")
    ran = fleet.play(play, gpu_validate_probes="uvm", gpu_validate_baseline=baseline)
    assert (fleet.verdicts(), failed_hosts(ran.stdout)) == ({"good": "pass", "broken": "fail"}, {"broken"})
    assert fleet.report()["fleet"]["changes"]["runs"]


@pytest.mark.slow
def test_the_callback_is_silent_in_a_run_that_judges_nothing(fleet):
    fleet.environment |= CALLBACK
    fleet.add("a")
    ran = fleet.play(own_play(probe("gpu_facts")))
    assert (ran.returncode, fleet.latest.parent.exists()) == (0, False)


@pytest.mark.slow
def test_the_example_of_an_own_playbook_runs(fleet):
    fleet.environment |= CALLBACK
    fleet.add("a")
    plays = yaml.safe_load((CHECKOUT / "examples/own-playbook.yml").read_text())
    ran = fleet.play(plays, gpu_validate_expected_gpu_count=1, gpu_validate_probes="health")
    assert ran.returncode == 0, ran.stdout
    assert fleet.verdicts() == {"a": "pass"}
