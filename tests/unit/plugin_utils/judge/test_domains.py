"""Racks of 18 trays, through the real recording, history and gate."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import UNREACHABLE, problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import ANY_STEP, SERVICE
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.demands import demanded_faults
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.unmet_demands import apply_demands
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, observation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import attach_pasts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.samples import samples_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.state import State
from tests.support import gate, nvl72
from tests.support.history import finding
from tests.support.network import findings
from tests.support.nvl72 import ADDRESSES, domain_of, placed, rack
from tests.support.simulated import as_run

A, B = domain_of("a"), domain_of("b")
EIGHTEEN = {"thresholds": {"min_domain_trays": 18}}


@pytest.fixture(scope="module")
def tray(tmp_path_factory):
    return nvl72.facts_of(nvl72.tray(tmp_path_factory.mktemp("rack") / "tray"), ("health", "pcie", "memtest"))


@pytest.fixture(scope="module")
def passive(tray):
    return {key: tray[key] for key in ("gpu_info", "gpu_health")}


@pytest.fixture
def run(diary):
    def run(hosts, inventory=None, **plan):
        recording = diary.start(hosts, **plan)
        recording.inventory = list(inventory or hosts)
        return recording.finish(partial=False)[0]["hosts"]

    return run


def only(hosts, *names):
    return {name: hosts[name] for name in names}


def test_two_sound_racks_that_share_a_clique_id_are_admitted(run, tray):
    hosts = run(rack(tray) | rack(tray, "b"))
    assert {host["status"] for host in hosts.values()} == {"pass"}
    assert {name[0]: host["rack"] for name, host in hosts.items()} == {"a": "1823825185597", "b": "1823825185598"}
    for host in hosts.values():
        assert decide(host | {"check_mode": False, "turn": None}, gate.settings()).hold is None


def test_the_users_rack_wins(run, passive):
    assert run(rack(passive, trays=1), rack="r7")["a0"]["rack"] == "r7"


@pytest.mark.parametrize("clique", [7, None])
def test_a_tray_in_the_wrong_clique_is_named_alone_until_it_is_back(run, diary, passive, clique):
    sound = rack(passive) | rack(passive, "b")
    stray = {"a5": placed(passive, "a", 5, clique)}
    expected = {"a5": [("domain.wrong_clique", "fail", None)]}
    assert findings(run(sound | stray, **EIGHTEEN)) == expected
    assert findings(run(stray, sound)) == expected
    assert findings(diary.as_it_stands()) == expected
    assert findings(run(only(sound, "a5"), sound)) == {}
    assert findings(diary.as_it_stands()) == {}


def test_a_wrong_clique_stands_once_the_other_trays_are_forgotten(run, diary, passive):
    stray = {"a5": placed(passive, "a", 5, 7)}
    diary.clock -= 100 * 86400
    run(rack(passive) | stray)
    assert findings(run(stray, after_s=95 * 86400)) == {"a5": [("history.standing", "fail", None)]}


def test_several_strays_are_one_finding_about_the_domain(run, passive):
    strays = {f"a{index}": placed(passive, "a", index, index) for index in (3, 4, 5)}
    hosts = run(rack(passive) | strays)
    assert findings(hosts) == {key: [("domain.wrong_clique", "fail", A)] for key in strays}
    assert len({hosts[name]["findings"][0]["message"] for name in strays}) == 1


def test_a_partition_of_two_trays_warns_unless_it_is_stated(run, passive):
    pair = {f"a{index}": placed(passive, "a", index, 7) for index in (0, 1)}
    assert findings(run(rack(passive) | pair)) == {key: [("domain.wrong_clique", "warn", None)] for key in pair}
    assert findings(run(rack(passive) | pair, thresholds={"min_domain_trays": 2})) == {}


def in_clique(passive, clique, indexes):
    return {f"a{index}": placed(passive, "a", index, clique) for index in indexes}


def test_two_strays_fail_if_a_larger_domain_is_stated(run, passive):
    pair = in_clique(passive, 7, (0, 1))
    expected = {key: [("domain.wrong_clique", "fail", None)] for key in pair}
    assert findings(run(rack(passive) | pair, **EIGHTEEN)) == expected
    assert findings(run(pair, rack(passive), **EIGHTEEN)) == expected


@pytest.mark.parametrize("clique", [7, None])
@pytest.mark.parametrize("size", [6, 9])
def test_a_stray_of_a_partitioned_rack_is_named_alone(run, passive, size, clique):
    hosts = {f"a{index}": placed(passive, "a", index, 1 + index // size) for index in range(18)}
    hosts |= in_clique(passive, clique, [5])
    assert findings(run(hosts, thresholds={"min_domain_trays": size})) == {
        "a5": [("domain.wrong_clique", "fail", None)]
    }


def test_trays_in_no_domain_fail_if_one_is_stated(run, passive):
    hosts = in_clique(passive, None, range(18))
    assert findings(run(hosts, **EIGHTEEN)) == {key: [("domain.wrong_clique", "fail", None)] for key in hosts}


@pytest.mark.parametrize(
    ("count", "check"), [(1, "domain.wrong_clique"), (2, "domain.wrong_clique"), (4, "domain.trays")]
)
def test_a_few_trays_of_a_changed_rack_are_undecided_until_the_rack_is_read(run, diary, passive, count, check):
    run(rack(passive), **EIGHTEEN)
    changed, few = in_clique(passive, 7, range(18)), in_clique(passive, 7, range(count))
    undecided = findings(run(few, changed, **EIGHTEEN))
    assert {name: found[0][:2] for name, found in undecided.items()} == dict.fromkeys(few, (check, "error"))
    assert findings(diary.as_it_stands()) == undecided
    assert findings(run(changed, **EIGHTEEN)) == findings(diary.as_it_stands()) == {}


def test_most_of_a_rack_with_a_new_id_raises_no_alarm(run, passive):
    run(sound := rack(passive))
    assert findings(run(in_clique(passive, 7, range(14)), sound, **EIGHTEEN)) == {}


def hold_after(reason, hosts):
    """Return what holds the tray a5 after a run, if only the scheduler's reason is remembered."""
    run = as_run(hosts)
    for host in run.hosts.values():
        host.plan |= EIGHTEEN
    attach_pasts(State(), run, samples_by_host(run), list(hosts))
    fleet = judge_fleet(run)
    verdict = fleet.verdicts["a5"]
    decision = decide(verdict | {"check_mode": False, "turn": None}, gate.settings(gpu_gate_require_probes=[]))
    observation = observation_of(run, run.hosts["a5"], verdict, fleet.peers["a5"])
    return apply_demands("a5", decision, reason, lambda _: observation).hold


@pytest.mark.parametrize("strays", [[5], [4, 5, 6]])
def test_without_a_history_a_stray_is_held_until_it_has_rejoined_its_rack(passive, strays):
    reason = hold_after(None, rack(passive) | {f"a{index}": placed(passive, "a", index, index) for index in strays})
    for clique in (5, 8):
        assert hold_after(reason, in_clique(passive, clique, [5])).must_pass == reason.must_pass
    assert hold_after(reason, only(rack(passive), "a5")) is None
    assert hold_after(reason, in_clique(passive, 5, range(18))) is None


def test_without_a_history_a_short_domain_is_held_until_its_trays_are_counted(passive):
    reason = hold_after(None, rack(passive, trays=17))
    assert reason.faults == f"domain.trays on {A}"
    assert hold_after(reason, only(rack(passive), "a5")).must_pass == reason.must_pass
    assert hold_after(reason, rack(passive)) is None


def test_no_tray_is_rebooted_for_a_fault_of_the_racks_switches(run, diary, passive, tmp_path):
    node = nvl72.tray(tmp_path / "tray")
    for gpu in node.gpus:
        nvl72.register(gpu, healthMask=0x9A)
    cut_off, sound = rack(nvl72.facts_of(node)), rack(passive)

    def ladders(hosts):
        return {tuple(found["repair"]) for found in hosts["a0"]["findings"] if found["check"] == "fabric.unhealthy"}

    assert ladders(run(sound | only(cut_off, "a0", "a1"))) == {ANY_STEP}
    assert ladders(run(cut_off)) == ladders(diary.as_it_stands()) == {SERVICE}
    assert ladders(run(only(cut_off, "a0"), sound)) == {SERVICE}
    assert ladders(run(sound | only(cut_off, "a0"))) == {ANY_STEP}


def test_a_domain_with_fewer_trays_than_its_like_warns(run, passive):
    short = rack(passive, "b", 17)
    assert findings(run(rack(passive) | short)) == {key: [("domain.trays", "warn", B)] for key in short}
    assert findings(run(only(short, "b3"), rack(passive) | short)) == {"b3": [("domain.trays", "warn", B)]}


def test_a_domain_with_fewer_trays_than_stated_fails_until_it_is_whole(run, passive):
    whole, short = rack(passive), rack(passive, trays=17)
    run(whole, **EIGHTEEN)
    assert findings(run(short, **EIGHTEEN)) == {key: [("domain.trays", "fail", A)] for key in short}
    assert findings(run(whole, **EIGHTEEN)) == {}


def test_a_tray_that_was_added_but_not_read_clears_nothing(run, passive):
    short = rack(passive, trays=17)
    run(short, **EIGHTEEN)
    assert findings(run(only(short, "a0"), [*short, "a17"], **EIGHTEEN)) == {"a0": [("history.standing", "fail", A)]}


def test_a_run_of_some_trays_raises_no_alarm(run, passive):
    fleet = rack(passive) | rack(passive, "b")
    some = rack(passive) | rack(passive, "b", 12)
    first = run(some, fleet, **EIGHTEEN)
    assert (findings(first), finding(first["b0"], "domain.trays")["status"]) == ({}, "skip")
    run(fleet)
    for inventory in (fleet, ["b4"]):
        assert run(only(fleet, "b4"), inventory, **EIGHTEEN)["b4"]["findings"] == []


def test_the_first_tray_of_a_new_inventory_raises_no_alarm(run, diary, passive):
    assert findings(run(rack(passive, trays=1), **EIGHTEEN)) == {}
    assert "not checked: Trays in the NVLink domain" in (diary.folder / "latest/acceptance.html").read_text()


def without_imex(passive, *indexes):
    hosts = rack(passive, status="DEGRADED", absent_nodes=[ADDRESSES[index] for index in indexes])
    return hosts | {f"a{index}": placed(passive, "a", index, running=False) for index in indexes}


def test_only_the_tray_whose_imex_is_down_is_named(run, passive):
    hosts = without_imex(passive, 5)
    assert findings(run(hosts)) == {"a5": [("imex.down", "fail", None)]}
    alone = run(only(hosts, "a2"), hosts)
    assert findings(alone) == {"a2": [("imex.degraded", "warn", A)]}
    assert ADDRESSES[5] in alone["a2"]["findings"][0]["message"]
    assert findings(run(rack(passive))) == {}


def test_imex_down_on_several_trays_is_one_finding_about_the_domain(run, diary, passive):
    hosts = run(without_imex(passive, 5, 6, 7))
    assert findings(hosts) == {key: [("imex.down", "fail", A)] for key in ["a5", "a6", "a7"]}
    assert hosts["a5"]["findings"][0]["message"] == "IMEX is down on 3 trays: a[5-7]."
    assert findings(diary.as_it_stands()) == findings(hosts)
    assert findings(run(only(rack(passive), "a5"), hosts)) == {}
    assert findings(diary.as_it_stands()) == findings(only(hosts, "a6", "a7"))


def test_a_ticket_gives_the_position_also_of_a_tray_that_no_longer_answers(run, diary, passive):
    def ticket():
        return " ".join((diary.folder / "latest/tickets/a9.txt").read_text().split())

    run(rack(passive) | {"a9": placed(passive, "a", 9, 7)})
    assert f"Position: chassis 1823825185597, slot 19, tray 9 NVLink domain: {domain_of('a', 7)}" in ticket()
    recording = diary.start({"a9": {}})
    recording.add([{"event": "problem", "host": "a9", "problem": problem(UNREACHABLE, "No route to host.")}])
    recording.finish(partial=False)
    assert "Position: chassis 1823825185597, slot 19, tray 9 (last known)" in ticket()


def test_a_tray_that_does_not_answer_is_not_laid_on_the_others(run, diary, passive):
    run(rack(passive))
    recording = diary.start(without_imex(passive, 5) | {"a5": {}}, **EIGHTEEN)
    recording.add([{"event": "problem", "host": "a5", "problem": problem(UNREACHABLE, "No route to host.")}])
    assert list(findings(recording.finish(partial=False)[0]["hosts"])) == ["a5"]


def test_a_schedulers_reason_can_name_a_domain():
    reason = Reason("fail", "imex.down", must_pass=f"health(any) for imex.down@domain:{A}; 4 GPUs")
    assert [fault["finding"]["subject"] for fault in demanded_faults(reason, "a5")] == [{"kind": "domain", "id": A}]
