"""fleet.prom and the notices, over several runs. tests/slow/alerts/test_notices.py has the real delivery."""

import os
import re
import stat

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import unix_time
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts import addresses, send_one
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts.nodes import FleetNode
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts.notices import notice_for
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.command_line import refuse_cut_values
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.host_status import no_status
from tests.support.alerts import PASSWORD, add_gate_result, series, verdicts
from tests.support.changed_facts import SECOND, only, with_gpus, with_parameters
from tests.support.repair_runs import CHECK

ADDRESS = f"nowhere://{PASSWORD}"  # No service has this scheme.


@pytest.fixture
def sent(diary, monkeypatch):
    """The notices that would have gone to Apprise. Nothing is sent."""
    notices = []

    def exit_codes(orders):
        notices.extend(filter(None, orders.values()))
        return [(address, send_one.DONE) for address in orders]

    monkeypatch.setattr(addresses, "_exit_codes", exit_codes)
    diary.variables["gpu_notify"] = [ADDRESS]
    return notices


def titles(sent):
    taken, sent[:] = [notice.title.removeprefix("GPU nodes: ") for notice in sent], []
    return taken


def gated(diary, facts, decision, held_for="", **fields):
    recording = diary.start({"n": facts}, held_for=held_for)
    add_gate_result(recording, "n", decision, **fields)
    recording.finish(partial=False)


def test_a_light_run_of_one_host_leaves_the_other_hosts_and_the_loads_times(facts, diary):
    umask = os.umask(0o077)
    try:
        diary.run({"a": facts["stress"], "b": with_gpus(facts["sound"], 1, 2)})
    finally:
        os.umask(umask)
    first = unix_time(diary.now)
    assert stat.S_IMODE((diary.folder / "fleet.prom").stat().st_mode) == 0o644
    diary.host(only(facts["sound"], "health", "pcie"), "a", level="prolog")
    assert verdicts(diary.folder) == {"a": "fail", "b": "pass"}
    assert series(diary.folder, "node_validated_timestamp_seconds") == {"a": first + 3600, "b": first}
    assert series(diary.folder, "node_loaded_timestamp_seconds") == {"a": first, "b": first}
    measured = series(diary.folder, "node_measured_timestamp_seconds")
    assert [measured["a", probe] for probe in ("health", "pcie", "stress")] == [first + 3600, first, first]
    assert series(diary.folder, "node_fault_timestamp_seconds") == {("a", "stress.wrong_results", "fail"): first}
    assert series(diary.folder, "node_held") == {}


def test_a_killed_runs_failure_is_told_once_by_the_next_run_and_a_waiver_ends_it(facts, diary, sent):
    diary.start({"a": facts["stress"]})
    other = with_gpus(only(facts["sound"], "health"), 1, 2)
    diary.host(other, "b")
    assert verdicts(diary.folder) == {"a": "fail", "b": "pass"}
    assert f"a: stress.wrong_results on {SECOND}" in sent[0].body
    assert titles(sent) == ["1 unfit"]
    diary.history.path.unlink()  # The next run rebuilds the history.
    diary.host(only(facts["sound"], "health"), "a")
    assert titles(sent) == []
    waiver = {"check": "stress.wrong_results", "reason": "known", "gpu": None, "part": None, "expires": None}
    diary.host(only(facts["sound"], "health"), "a", waivers=[waiver])
    assert (titles(sent), verdicts(diary.folder)["a"]) == (["1 back"], "pass")


def test_check_mode_a_drill_and_a_stop_are_no_news_and_nothing_looks_fresher(facts, diary, sent):
    diary.host(facts["sound"])
    times = {name: series(diary.folder, f"node_{name}_timestamp_seconds") for name in ("validated", "measured")}
    diary.host(facts["stress"], check_mode=True)
    diary.host(with_parameters(only(facts["stress"], "stress"), "stress", drill=True))
    diary.start({"n": only(facts["sound"])}, probes=["stress"]).finish(partial=True)
    assert (titles(sent), verdicts(diary.folder), diary.warnings) == ([], {"n": "pass"}, [])
    assert {name: series(diary.folder, f"node_{name}_timestamp_seconds") for name in times} == times


def test_holds_and_the_limit_are_told_when_they_change(facts, diary, sent):
    sound, faulty = only(facts["sound"], "stress"), only(facts["stress"], "stress")
    gated(diary, sound, "held", needs_retest=False)  # Someone has drained the node for work of their own.
    assert (titles(sent), series(diary.folder, "node_held")) == ([], {"n": 0})
    for _ in range(2):
        gated(diary, faulty, "not gated", over_limit=True)
    assert (titles(sent), series(diary.folder, "node_over_limit")) == (["1 over the limit"], {"n": 1})
    gated(diary, faulty, "held")
    gated(diary, faulty, "not gated", held_for=None)  # The scheduler is down.
    assert (titles(sent), series(diary.folder, "node_held")) == (["1 held"], {"n": 1})
    gated(diary, sound, "admitted", held_for="stress.wrong_results")
    assert titles(sent) == ["1 back"]
    gated(diary, sound, "admitted", held_for="driver.no_cuda")  # A hook drained the node between the runs.
    assert "n: was held for driver.no_cuda" in sent[0].body
    gated(diary, sound, "admitted")
    assert titles(sent) == ["1 back"]


def paragraphs(sent):
    """Return the one notice that was sent, without its closing lines."""
    (notice,), sent[:] = sent, []
    return notice.body.split("\n\n")[:-1]


def test_a_cure_is_one_notice_that_names_the_step_and_the_time(repaired, diary, sent):
    repaired.fail()
    assert titles(sent) == ["1 held"]
    recording = repaired.begin()
    repaired.try_steps(recording, "reset", "reboot", cured=True)
    recording.finish(partial=False)
    assert sent[0].is_good_news
    assert paragraphs(sent) == [f"Back:\nn: was held for {CHECK}; cured by a reboot; out of service for 70 min"]
    assert series(diary.folder, "node_out_of_service_seconds") == {"n": 4200}
    assert (
        series(diary.folder, "node_under_repair_timestamp_seconds") == series(diary.folder, "node_needs_person") == {}
    )
    steps = series(diary.folder, "node_repair_step_timestamp_seconds")
    began = unix_time(repaired.repair["at"])
    assert steps == {("n", "not_cured", "reset"): began, ("n", "cured", "reboot"): began + 300}

    # That repair is no news again, to this address or to a new one, when a hook has drained the node for a while.
    diary.variables["gpu_notify"].append(f"{ADDRESS}/new")
    repaired.run(repaired.sound, "admitted", held_for="driver.no_cuda")
    assert [notice.body.split("\n")[1] for notice in sent] == ["n: was held for driver.no_cuda"] * 2


def test_each_step_and_the_hand_over_are_told_once_despite_a_kill_and_a_failed_delivery(
    repaired, diary, sent, monkeypatch
):
    repaired.fail()
    sent.clear()
    recording = repaired.begin()
    repaired.step(recording, "reset", "not_taken")
    recording.finish(partial=False)
    assert sent == []

    recording = diary.start({})
    repaired.validate(recording, repaired.faulty)
    repaired.step(recording, "reset", "begun")  # The controller is killed here.
    diary.host(with_gpus(repaired.sound, 1), "other")
    step = "a GPU reset: begun, and its end is not known"
    assert paragraphs(sent) == [f"Repair steps taken, and not yet back:\nn: {CHECK} on 0000:00:06.0; {step}"]
    assert series(diary.folder, "node_under_repair_timestamp_seconds") == {"n": unix_time(repaired.repair["at"])}
    assert list(series(diary.folder, "node_repair_step_timestamp_seconds")) == [("n", "begun", "reset")]
    recording = diary.start({})
    repaired.retest(recording, cured=False)
    recording.finish(partial=False)
    assert sent == []

    recording = diary.start({})
    repaired.validate(recording, repaired.faulty)
    repaired.try_steps(recording, "reboot", cured=False)
    repaired.hand_over(recording, why="@everyone")
    with monkeypatch.context() as broken:
        broken.setattr(addresses, "_exit_codes", lambda orders: [(address, 1) for address in orders])
        recording.finish(partial=False)
    assert series(diary.folder, "notices_undelivered") == {None: 1}
    assert series(diary.folder, "node_needs_person") == {("n", "service"): 1}
    assert series(diary.folder, "node_under_repair_timestamp_seconds") == {}
    repaired.run(repaired.faulty, "held")
    need = "needs hardware service, after a GPU reset and a reboot"
    assert not sent[0].is_good_news
    assert paragraphs(sent) == [f"Needing a person:\nn: {CHECK} on 0000:00:06.0; {need}"]
    diary.history.path.unlink()  # The next run rebuilds the history.
    repaired.run(repaired.faulty, "held")
    assert sent == []

    repaired.run(repaired.sound, "admitted")
    (back,) = paragraphs(sent)
    assert back.endswith("had needed hardware service, after a GPU reset and a reboot; out of service for 8.2 h")
    assert (series(diary.folder, "node_needs_person"), series(diary.folder, "node_repairs")) == ({}, {"n": 1})


def test_a_node_that_is_cured_and_still_held_is_not_back_and_not_under_repair(repaired, diary, sent):
    repaired.fail()
    sent.clear()
    recording = repaired.begin()
    repaired.step(recording, "reset")
    repaired.retest(recording, cured=True, decision="held", needs_retest=False)
    recording.finish(partial=False)
    assert paragraphs(sent) == [f"Repair steps taken, and not yet back:\nn: {CHECK}; a GPU reset: the retest passed"]
    assert series(diary.folder, "node_under_repair_timestamp_seconds") == {}
    repaired.run(repaired.sound, "admitted")
    assert "cured by a GPU reset; out of service for 2.1 h" in paragraphs(sent)[0]


def test_a_notice_with_every_kind_of_news_of_many_nodes_fits(repaired):
    recording = repaired.begin()
    repaired.try_steps(recording, "restart_services", "reset", "reboot", "power_cycle", cured=False)
    repairs = [[], [], [], [repaired.repair], [repaired.repair | {"needs": "service"}]]
    repairs.append([repaired.repair | {"needs": "service", "back_at": repaired.diary.now}])

    def node(number):
        kind = number % 6
        fault = {"check": f"site.{'x' * 80}{number % 25}", "status": "fail", "part": None, "since": ""}
        status = no_status() | {"held": kind in (0, 3, 4), "over_limit": kind == 1, "held_for": "x" * 80}
        return FleetNode(f"r{number}-gpu{number}", "pass" if kind == 5 else "fail", [fault], "", status, repairs[kind])

    told = {"troubles": {}, "repairs": {}, "counter": "c", "sequence": 0, "is_undelivered": False}
    notice = notice_for(list(map(node, range(1800))), told, "c", "/srv" * 99)
    assert re.findall(r"300 ([\w ]+)", notice.title) == [
        *("over the limit", "unfit", "needing a person", "held", "under repair", "back")
    ]
    assert len(notice.title + notice.body) < 2000


def test_a_host_is_dropped_only_by_the_inventory_that_it_was_in(facts, diary):
    passive = only(facts["sound"], "health")
    hosts = {"a": passive, "b": with_gpus(passive, 1, 2)}

    def known_after(inventory, *names, without_a_gpu=()):
        invocation = {"inventory": [inventory], "login": [], "variables": {}}
        recording = diary.start({name: hosts[name] for name in names}, invocation=invocation)
        recording.inventory, recording.without_a_gpu = [*names, *without_a_gpu], set(without_a_gpu)
        recording.finish(partial=False)
        return sorted(verdicts(diary.folder))

    assert known_after("/srv/hosts", "a", "b") == known_after("/srv/other", "a") == ["a", "b"]
    assert known_after("/srv/hosts", "a") == known_after("/srv/other", "a") == ["a"]
    assert known_after("/srv/hosts", "a", "b") == ["a", "b"]
    assert known_after("/srv/hosts", "a", without_a_gpu=["b"]) == ["a"]


def test_a_large_fleet_with_odd_text_gives_a_short_plain_notice():
    def node(number):
        part = "port @everyone <!channel> *x* _y_ `z` [a](http://127.0.0.1/) <b>\n# h"
        fault = {"check": f"site.{'x' * 30}{number % 50}", "status": "fail", "part": part, "since": ""}
        status = no_status() | {"held": number % 4 == 0, "over_limit": number % 4 == 1, "held_for": part * 9}
        if number % 4 == 3:
            return FleetNode(f"r{number}-gpu{number}", "pass", [], "", status | {"last_out": 9}, [])
        return FleetNode(f"r{number}-gpu{number}", "fail", [fault] * 56, "", status, [])

    told = {"troubles": {}, "repairs": {}, "counter": "c", "sequence": 0, "is_undelivered": False}
    large, small = (notice_for(list(map(node, range(count))), told, "c", "/srv" * 99) for count in (2000, 4))
    assert large.title == "GPU nodes: 500 over the limit, 500 unfit, 500 held, 500 back"
    assert len(large.title + large.body) < 2000
    assert "on port everyone channel x y z" in small.body
    assert re.findall(r"[@<>*_`#!()]|://", small.body) == []


@pytest.mark.parametrize("given", [f"[{ADDRESS}, ", {"url": ADDRESS}, [[ADDRESS]], "{{ " + ADDRESS])
def test_a_bad_list_is_refused_without_being_shown(given):
    def template(value):
        if str(value).startswith("{{"):
            raise RuntimeError(f"unexpected end of {value}")
        return value

    with pytest.raises(BadInput, match="cannot be read as a list") as refusal:
        addresses.read_addresses(Variables({"gpu_notify": given}, template))
    assert (PASSWORD in str(refusal.value), refusal.value.__context__) == (False, None)


@pytest.mark.parametrize("rest", [ADDRESS, f"{ADDRESS}?format=text", f"{ADDRESS}/a, {ADDRESS}/b"])
def test_a_list_that_a_space_cuts_is_refused_without_being_shown(rest):
    with pytest.raises(BadInput, match="Put commas") as refusal:
        refuse_cut_values([f"gpu_notify={ADDRESS}?a=b {rest}"])
    assert PASSWORD not in str(refusal.value)


def test_notices_need_the_history():
    with pytest.raises(BadInput, match="needs the history"):
        addresses.read_addresses(Variables({"gpu_notify": ADDRESS, "gpu_history": False}, lambda value: value))
