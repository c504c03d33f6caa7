"""A change of versions: the event, the load that it makes due, and the rates before and after."""

import copy
import json
import random
import shutil

import jsonschema
import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.prior import prior_from_history
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import patrol_candidate
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_baseline
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.observations import apply_all, observations_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.versions import describe_changes
from tests.support.changed_facts import FIRST, as_a_guest, only, with_gpus, with_parameters, with_values
from tests.support.gate import settings
from tests.support.history import DAY_S, Diary, finding, found
from tests.support.host import make_a_server
from tests.support.host_tools import add_drive
from tests.support.node import Node
from tests.support.paths import CHECKOUT
from tests.support.rdma import fit_nics
from tests.support.report_folders import unpack
from tests.support.simulated import as_run, measure, twin

UP = "driver 570.1 -> 580.2"
PLAN = {"thresholds": {}, "model_thresholds": {}, "probes": {}}


def under(facts, driver, h2d=None):
    facts = copy.deepcopy(facts)
    facts["gpu_info"]["driver_version"] = driver
    if h2d:
        for gpu in facts["gpu_pcie"]["gpus"]:
            gpu["h2d_gbs"] = h2d
    return facts


@pytest.fixture
def old(facts):
    return under(facts["sound"], "570.1")


@pytest.fixture
def new(facts):
    return under(facts["sound"], "580.2")


def passive(diary, facts, name="n"):
    return diary.run({name: only(facts, "health")}, level="passive")


def groups(document):
    return {describe_changes(group["changes"]): group for group in document["fleet"]["changes"]["versions"]}


def h2d(group):
    return [(rate["before"], rate["now"], rate["nodes"]) for rate in group["rates"] if rate["metric"] == "h2d_gbs"]


def events(diary, name="n"):
    return [line.partition("changed: ")[2] for line in diary.history.describe([name]) if "changed: " in line]


def candidate(diary, name="n", days_later=0):
    with diary.history.state() as state:
        prior = prior_from_history(state, name, PLAN, is_named=True, in_a_patrol=True)
    return patrol_candidate(settings(name), prior, "not asked", diary.clock + days_later * DAY_S)


def test_a_passive_run_sees_the_upgrade_and_a_later_load_gives_the_rates(diary, old, new):
    diary.run({"n": old})
    assert not candidate(diary).turn_has_come
    (seen,) = groups(passive(diary, new)).values()
    assert (seen["hosts"], seen["due"], seen["rates"]) == (["n"], ["n"], [])
    assert groups(diary.run({"n": new}, level="prolog", after_s=1, check_mode=True))[UP]["due"] == ["n"]
    diary.run({"n": only(new, "health", "memtest")}, level="prolog")
    waiting = candidate(diary)
    assert (waiting.turn["upgrade"], waiting.turn_has_come, waiting.is_newly_upgraded) == (UP, True, True)
    assert not waiting.turn["is_due"]  # It would warn as overdue, and so would a whole upgraded fleet.

    document = diary.run({"n": under(new, "580.2", 54.0)})
    jsonschema.validate(document, json.loads((CHECKOUT / "docs/report.schema.json").read_text()))
    assert (h2d(groups(document)[UP]), groups(document)[UP]["due"]) == ([(55.0, 54.0, 1)], [])
    assert document["hosts"]["n"]["status"] == "pass"
    line = "    Host-to-device rate 55.0 -> 54.0 GB/s, -1.8%"
    text = (diary.folder / "latest/report.txt").read_text().splitlines()
    assert line in text
    assert "  None." not in text
    assert h2d(judge_fleet(diary.fleet()).changes["versions"][0]) == [(55.0, 54.0, 1)]
    assert not candidate(diary).turn_has_come

    assert groups(diary.run({"n": new})) == {}
    assert events(diary) == [UP]
    assert line in diary.history.describe([])


def test_nothing_is_saved_in_a_run_while_no_version_has_changed(diary, old):
    diary.run({"n": old})
    assert groups(diary.run({"n": old})) == {}
    assert "versions" not in load_run(str(diary.folder / "latest")).hosts["n"].past


def test_every_version_that_is_read_counts(diary, tmp_path):
    node = make_a_server(Node(tmp_path / "node", 2, "switches"))
    fit_nics(node)
    add_drive(node)
    before = measure(node, ("health", "host", "network"))
    after = copy.deepcopy(before)
    after["gpu_info"]["kernel"] = "6.11"
    after["gpu_info"]["gpus"][1] |= {"vbios_version": "97", "inforom_version": "G9"}
    after["gpu_host"]["node"]["bios_version"] = "9.9"
    after["gpu_host"]["node"]["nvme_drives"][0]["firmware"] = "F2"
    after["gpu_network"]["ports"][0]["firmware"] = "28.99"
    diary.run({"n": before})
    assert groups(passive(diary, before)) == {}  # This run reads no BIOS, drive or card.
    (group,) = groups(diary.run({"n": after})).values()
    assert {change["label"]: change["now"] for change in group["changes"]} == {
        "kernel": "6.11",
        "VBIOS": "97",
        "InfoROM": "G9",
        "BIOS": "9.9",
        "NVMe firmware": "F2",
        "NIC firmware": "28.99",
    }
    assert group["changes"][0]["before"] == "6.8.0-51-generic"

    after["gpu_host"]["node"]["nvme_drives"][0] |= {"firmware": "F3", "serial": "another"}
    after["gpu_network"]["ports"][0] |= {"firmware": "28.1", "guid": "another"}
    diary.run({"n": after})
    assert len(events(diary)) == 1


def test_an_unread_version_a_swapped_gpu_and_another_machine_are_no_change_but_a_downgrade_is(diary, old, new):
    diary.run({"n": new})
    passive(diary, under(new, None))
    swapped = with_gpus(new, None, 7)
    swapped["gpu_info"]["gpus"][1]["vbios_version"] = "1.0"
    diary.run({"n": swapped})
    assert events(diary) == []
    passive(diary, under(swapped, None))
    diary.run({"n": under(swapped, "570.1")})
    assert events(diary) == ["driver 580.2 -> 570.1"]

    another = with_gpus(new, 8, 9)
    another["gpu_info"]["product"] = "Another server"
    assert (passive(diary, another)["fleet"]["changes"] or {"versions": []})["versions"] == []
    assert (events(diary), "upgrade" in candidate(diary).turn) == ([], False)


def test_a_node_that_cannot_be_loaded_stays_due_and_loses_its_place(diary, old, new):
    diary.run({"n": old})
    passive(diary, new)
    diary.run({"n": only(new, "health")}, probes=["health", "pcie"])
    tried = candidate(diary)
    assert (tried.turn["upgrade"], tried.turn_has_come, tried.is_newly_upgraded) == (UP, False, False)
    assert candidate(diary, days_later=1.1).turn_has_come


def test_a_late_run_is_no_downgrade_and_its_load_counts_only_under_the_new_versions(diary, old, new):
    diary.run({"n": old})
    under_the_old, under_the_new = (Diary(diary.folder.parent / name) for name in ("old", "new"))
    under_the_old.run({"n": old}, after_s=2 * 3600)
    under_the_new.run({"n": new}, after_s=3 * 3600)
    diary.clock += DAY_S
    passive(diary, new)
    for other, is_due in ((under_the_old, True), (under_the_new, False)):
        shutil.copytree(other.folder / "latest", diary.folder / other.folder.name)
        assert (events(diary), "upgrade" in candidate(diary).turn) == ([UP], is_due)


def test_a_slow_run_that_is_judged_after_a_newer_one_reports_no_downgrade(diary, old, new):
    diary.run({"n": old})
    slow = diary.start({"n": old})
    passive(diary, new)
    assert list(groups(slow.finish(partial=False)[0])) == [UP]
    assert (events(diary), candidate(diary).turn["upgrade"]) == ([UP], UP)


def test_applying_a_run_again_and_a_rebuild_after_pruning_keep_the_event(diary, old, new):
    diary.run({"n": old})
    diary.run({"n": new})
    run = load_run(str(diary.folder / "latest"))
    with diary.history.state() as state:
        before = state.versions["n"]
        apply_all(state, observations_of(run, judge_fleet(run)))
        assert state.versions["n"] == before
    passive(diary, new)
    shutil.rmtree(diary.folder / diary.folders()[1])
    diary.history.path.unlink()
    assert (events(diary), "upgrade" in candidate(diary).turn) == ([UP], False)
    assert "    Host-to-device rate 55.0 -> 55.0 GB/s, +0.0%" in diary.history.describe(["n"])


def test_the_events_are_bounded(diary, old):
    for number in range(23):
        passive(diary, under(old, f"5.{number}"))
    assert (len(events(diary)), events(diary)[-1]) == (20, "driver 5.21 -> 5.22")


def test_a_migrated_history_notices_the_first_upgrade_and_invents_none(diary, facts):
    diary.clock = unpack(diary.folder)["clock"]
    steady = with_gpus(facts["sound"], 1, 2)
    assert not [line for line in diary.history.describe([]) if "change" in line]
    (group,) = groups(diary.run({"steady": under(steady, "999.1")})).values()
    assert "999.1" in [change["now"] for change in group["changes"]]
    assert h2d(group) == [(55.0, 55.0, 1)]


def test_a_slowdown_names_the_upgrade_for_as_long_as_it_lasts(diary, old, new):
    diary.run({"n": old})
    passive(diary, new)
    slow = with_values(new, "pcie", 0, h2d_gbs=47.0)
    for _ in range(7):
        regression = finding(diary.host(slow), "fleet.regression")
        assert regression["after_upgrade"] == UP
        assert (
            regression["message"] == f"Host-to-device rate fell from its usual 55.0 to 47.0 GB/s. Likely cause: {UP}."
        )
    assert found(diary.host(new)) == []
    later = with_values(new, "pcie", 0, h2d_gbs=35.0)
    assert "after_upgrade" not in finding(diary.host(later), "fleet.regression")


def test_a_gpu_that_was_slow_before_does_not_blame_the_upgrade(diary, old, new):
    diary.run({"n": old})
    diary.run({"n": with_values(old, "pcie", 0, h2d_gbs=47.0)})
    document = diary.run({"n": with_values(new, "pcie", 0, h2d_gbs=46.8)})
    assert "after_upgrade" not in finding(document["hosts"]["n"], "fleet.regression")
    assert h2d(groups(document)[UP]) == [(51.0, 50.9, 1)]


def test_a_loss_within_each_guests_scatter_is_found_over_the_fleet_and_never_becomes_usual(diary, old):
    def fleet(driver, rate):
        return {name: under(as_a_guest(twin(old, name)), driver, rate) for name in "abcd"}

    diary.run(fleet("570.1", 55.0))
    document = diary.run(fleet("580.2", 45.0))
    assert [rate["metric"] for rate in groups(document)[UP]["rates"] if rate["is_slower"]] == ["h2d_gbs"]
    assert [finding(host, "fleet.regression")["after_upgrade"] for host in document["hosts"].values()] == [UP] * 4
    for _ in range(3):
        host = diary.host(fleet("580.2", 45.0)["a"], "a")
    assert ("fleet.regression", FIRST) in found(host)
    assert f"from its usual 55.0 to 45.0 GB/s. Likely cause: {UP}." in host["findings"][0]["message"]


def test_a_healthy_upgrade_of_a_noisy_fleet_adds_up_over_runs_and_warns_of_nothing(diary, old, new):
    rng, names = random.Random(1), [f"n{number}" for number in range(8)]

    def fleet(facts, loaded):
        hosts = {name: twin(facts, name, noise=0.01, rng=rng) for name in names}
        return {name: each if name in loaded else only(each, "health") for name, each in hosts.items()}

    diary.run(fleet(old, names))
    for count in (0, 4, 8):
        document = diary.run(fleet(new, names[max(count - 4, 0) : count]))
        group = groups(document)[UP]
        assert (group["hosts"], group["due"], document["summary"]["pass"]) == (names, names[count:], 8)
    assert {(rate["nodes"], rate["is_slower"]) for rate in group["rates"]} == {(8, False)}


def test_only_like_measurements_are_compared_and_each_under_its_own_versions(diary, old, new):
    diary.run({"n": old})
    other_options = with_parameters(only(new, "pcie"), "pcie", memory_mode="pageable")
    assert groups(diary.run({"n": other_options}))[UP]["rates"] == []
    diary.run({"n": only(under(new, "580.2", 54.0), "pcie")})
    found_groups = groups(diary.run({"n": with_gpus(under(new, "590.3", 53.0), None, 7)}))
    assert h2d(found_groups["driver 580.2 -> 590.3"]) == [(54.0, 53.0, 1)]
    since_the_first = found_groups[f"{UP}, driver 580.2 -> 590.3"]
    assert (h2d(since_the_first), "fp16_tflops" in [rate["metric"] for rate in since_the_first["rates"]]) == ([], True)


def test_a_baseline_shows_the_change_without_a_history(tmp_path, old, new):
    diary = Diary(tmp_path / "reports", gpu_history=False)
    diary.run({"n": old, "replaced": with_gpus(old, 1, 2)})
    run = as_run({"n": under(new, "580.2", 47.0), "replaced": with_gpus(new, 3, 4)})
    run.baseline = load_baseline([str(diary.folder / "latest")])
    changes = judge_fleet(run, "2026-03-01").changes
    (group,) = changes["versions"]
    assert (group["hosts"], group["due"], h2d(group)) == (["n"], [], [(55.0, 47.0, 1)])
    assert {slower["after_upgrade"] for slower in changes["slower"]} == {UP}
