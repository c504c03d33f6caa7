"""What the acceptance record says of earlier faults, whether it is made from the history or from merged runs."""

import hashlib
import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state import apply
from tests.support.acceptance import Acceptance, record_of
from tests.support.changed_facts import FIRST, SECOND, only, with_gpus, with_values, without_the_second
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.rdma import Nic, fit_nics
from tests.support.reports import altered, unreachable
from tests.support.simulated import measure, twin

pytestmark = pytest.mark.slow

ROUTES = ("history on", "as it stands", "listed", "listed without history", "judged again")
AWAY = object()


def under(facts, **thresholds):
    """Return the facts judged under these thresholds, and a plan that sets the same thresholds."""
    records = {key: fact for key, fact in facts.items() if "probe" in fact}
    judged = {key: judge_record(PROBES[fact["probe"]], fact, thresholds, {}) for key, fact in records.items()}
    return facts | judged, {"thresholds": thresholds}


def saved_again(run):
    """Return the run as the playbook `report` would save it, under a new id."""
    header = {"event": "run", "run": run.header | {"id": "merged", "started_at": "2999-01-01T00:00:00Z"}}
    events = [event for host in run.hosts.values() for event in host.events()]
    return Run(ending={"partial": False}).apply([header, *events])


def validate(diary, step):
    facts, plan = step if isinstance(step, tuple) else (step, {})
    if facts is not AWAY:
        return diary.run({"n": facts}, **plan)["run"]["id"]
    recording = diary.start({"n": {}}, probes=["health", "memtest"])
    recording.add([unreachable("n")])
    return recording.finish(partial=False)[0]["run"]["id"]


@pytest.fixture(params=ROUTES)
def story(request, tmp_path):
    """Return a function that validates one node once for each step, and returns the last record and the runs' ids."""
    route = request.param
    diary = Diary(tmp_path / "reports", gpu_history=route not in ROUTES[3:] and str(tmp_path / "history.sqlite"))

    def tell(*steps):
        runs = [validate(diary, step) for step in steps]
        if route == "history on":
            return Acceptance.in_folder(diary.folder / runs[-1]), runs
        merged = (
            diary.fleet(None) if route == "as it stands" else load_merged([str(diary.folder / run) for run in runs])
        )
        return record_of(saved_again(merged) if route == "judged again" else merged), runs

    return tell


def outcomes(record):
    return [(row[1].split()[0], row[3].partition(" run ")[0]) for row in record.rows("repairs")]


def test_a_replaced_gpu_has_both_serials_and_both_runs(story, facts):
    new = with_gpus(facts["sound"], None, "new")
    record, runs = story(facts["memtest"], new, new)
    ((part, found, serials, outcome),) = record.rows("repairs")
    assert part == f"n GPU {SECOND}"
    assert re.fullmatch(rf"memtest\.errors .* \d{{4}}-\d\d-\d\d \d\d:\d\d, run {runs[0]}", found)
    assert serials == f"was {facts['sound']['gpu_info']['gpus'][1]['serial']} now Snew"
    assert outcome == f"Replaced run {runs[1]}"
    assert record.accepts


def test_the_last_run_can_be_the_one_that_cleared_it(story, facts):
    record, runs = story(facts["stress"], facts["stress"], only(facts["sound"], "health"), facts["sound"])
    ((_, found, serials, outcome),) = record.rows("repairs")
    assert (found.endswith(runs[0]), serials.endswith("unchanged")) == (True, True)
    assert outcome == f"Passed the retest run {runs[3]}"


def test_a_lighter_test_repairs_nothing(story, facts):
    record, _ = story(facts["stress"], only(facts["sound"], "health", "pcie", "memtest"))
    assert outcomes(record) == [("stress.wrong_results", "Not repaired")]
    assert not record.accepts


def test_a_node_that_was_unreachable(story, facts):
    record, _ = story(AWAY, facts["sound"], facts["sound"])
    assert outcomes(record) == [("host.unreachable", "Passed the retest")]
    assert record.accepts


def test_a_node_that_becomes_unreachable_is_not_repaired(story, facts):
    record, _ = story(under(facts["sound"], expected_gpu_model="L40"), AWAY)
    assert {outcome for _, outcome in outcomes(record)} in ({"Not repaired"}, {"No retest has cleared it"})


def test_a_passive_failure_must_be_looked_for_again(story, facts):
    corrupt = under(with_values(facts["sound"], "health", 0, inforom_valid=False))
    record, _ = story(corrupt, only(facts["sound"], "pcie", "memtest"))
    assert not record.accepts
    assert "gpu.inforom" in record.text("obstacles")


def test_a_load_that_crashed_must_be_run_again(story, facts):
    crashed = altered(facts["sound"], "stress", tested=False, problem={"check": "worker.crashed", "message": "Killed."})
    record, _ = story(crashed, only(facts["sound"], "health", "pcie", "memtest"))
    assert not record.accepts
    assert "worker.crashed" in record.text("obstacles")


def test_a_node_that_lost_a_gpu_between_two_runs_is_not_accepted(story, facts):
    record, _ = story(facts["sound"], without_the_second(facts["sound"]))
    assert not record.accepts
    assert "history.gone" in record.text("obstacles")


def test_a_gpu_that_changed_places_was_not_replaced(story, facts):
    record, _ = story(with_gpus(facts["memtest"], "good", "bad"), with_gpus(facts["sound"], "bad", "good"))
    assert outcomes(record) == [("memtest.errors", "Not replaced: the GPU is in another slot of the node")]


def test_a_card_that_comes_back_and_shifts_the_names_replaces_none(diary, facts, tmp_path):
    def with_cards(*cards, down=None):
        node = Node(tmp_path / str(len(cards)), 2, "switches")
        for card in cards:
            nic = Nic(node, None, address=f"0000:a{card}:00.0")
            nic.set_device(node_guid=f"aaaa:bbbb:cccc:000{card}")
            if card == down:
                nic.set(state="1: DOWN", phys_state="2: Polling")
        return under(facts["sound"] | only(measure(node, ("network",)), "network"), expected_ports=4)

    runs = [validate(diary, step) for step in (with_cards(1, 2, 3, down=2), with_cards(0, 1, 2, 3))]
    record = Acceptance.in_folder(diary.folder / runs[-1])
    assert {outcome for _, outcome in outcomes(record)} == {"Passed the retest"}
    assert "history.swapped" not in record.text("conclusion")


def test_a_passive_failure_that_was_mended(story, facts):
    record, _ = story(
        under(with_values(facts["sound"], "health", 0, inforom_valid=False)), facts["sound"], facts["sound"]
    )
    assert outcomes(record) == [("gpu.inforom", "Passed the retest")]


def test_a_gpu_of_the_wrong_model_that_was_exchanged(story, facts):
    wrong = with_values(with_gpus(facts["sound"], "wrong"), "info", 0, name="NVIDIA L40")
    record, _ = story(under(wrong, expected_gpu_model="H100"), under(facts["sound"], expected_gpu_model="H100"))
    assert outcomes(record) == [("config.expected", "Replaced")]


@pytest.mark.parametrize(
    ("name", "strict", "loose"),
    [("min_h2d_gbs", 500, 5), ("expected_gpu_model", "L40", "H100"), ("expected_gpu_count", 8, 2)],
)
def test_a_loosened_threshold_is_no_repair(story, facts, name, strict, loose):
    record, _ = story(under(facts["sound"], **{name: strict}), under(facts["sound"], **{name: loose}))
    assert {outcome for _, outcome in outcomes(record)} == {
        f"Not shown to be repaired: it passes under a changed threshold, {name}"
    }
    assert record.accepts
    assert "Limit changed" in record.text("reservations")


def test_a_repair_stays_one_if_the_old_threshold_is_met_too(story, facts):
    slow = with_values(facts["sound"], "pcie", 0, h2d_gbs=1.0)
    record, _ = story(under(slow, min_h2d_gbs=10), under(facts["sound"], min_h2d_gbs=5))
    assert outcomes(record) == [("pcie.bandwidth", "Passed the retest")]


def test_a_gpu_that_was_taken_out_is_no_repair(story, facts):
    record, _ = story(facts["memtest"], under(without_the_second(facts["sound"]), expected_gpu_count=1))
    assert outcomes(record) == [("memtest.errors", "Not repaired: the GPU was taken out")]


def test_a_sound_part_that_was_exchanged(story, facts):
    record, _ = story(with_gpus(facts["sound"], "old"), with_gpus(facts["sound"], "new"))
    assert [(row[0], *row[2:]) for row in record.rows("repairs")] == [
        (f"n GPU {FIRST}", "was Sold now Snew", "Replaced")
    ]


def test_another_machine_under_the_same_name_ends_the_old_ones_faults(story, facts):
    old, new = with_gpus(facts["memtest"], "a", "b"), with_gpus(facts["sound"], "c", "d")
    old["gpu_info"]["product"], new["gpu_info"]["product"] = "Server 1", "Server 2"
    record, _ = story(old, new)
    assert [(row[0], row[2], row[3][:8]) for row in record.rows("repairs")] == [
        (f"n GPU {SECOND}", "was Sb now Sd", "Replaced"),
        ("n chassis", "\N{EN DASH}", "Replaced"),
        (f"n GPU {FIRST}", "was Sa now Sc", "Replaced"),
    ]
    assert record.accepts


@pytest.mark.parametrize("is_back", [True, False])
def test_a_gpu_that_was_gone_is_repaired_only_if_it_is_back(diary, facts, is_back):
    fewer = without_the_second(facts["sound"])
    last = facts["sound"] if is_back else under(fewer, expected_gpu_count=1)
    runs = [validate(diary, step) for step in (facts["sound"], fewer, last)]
    outcome = "Passed the retest" if is_back else "Not repaired: the GPU was taken out"
    assert outcomes(Acceptance.in_folder(diary.folder / runs[-1])) == [("history.gone", outcome)]


def test_a_lone_retest_does_not_bring_a_port_back(diary, tmp_path):
    node = Node(tmp_path / "node", 2, "switches")
    fit_nics(node)
    sound = measure(node, ("health", "network", "pcie", "memtest"))
    hosts = {name: twin(sound, name) for name in "abcdefg"}
    for name, own in hosts.items():
        for port in own["gpu_network"]["ports"]:
            port["guid"] += name
    lacking = twin(hosts["g"], "g")
    lacking["gpu_network"]["ports"].pop()
    assert diary.run(hosts | {"g": lacking})["hosts"]["g"]["msg"].startswith("port.count")
    for facts, outcome, accepts in (
        (lacking, "Not repaired", False),
        (hosts["g"], "Passed the retest", True),
    ):
        record = Acceptance.in_folder(diary.folder / diary.run({"g": facts})["run"]["id"])
        assert (outcomes(record), record.accepts) == ([("port.count", outcome)], accepts)


def test_one_fault_on_many_nodes_is_one_row(diary, facts):
    for state in ("stress", "sound"):
        run = diary.run({f"n{number}": twin(facts[state], f"n{number}") for number in range(6)})["run"]["id"]
    ((part, _, _, outcome),) = Acceptance.in_folder(diary.folder / run).rows("repairs")
    assert (part, outcome) == (f"all 6 GPU {SECOND}", f"Passed the retest run {run}")


def test_a_threshold_that_only_the_report_loosens_is_no_repair(diary, facts):
    runs = [validate(diary, under(facts["sound"], min_h2d_gbs=500)) for _ in range(2)]
    run = load_merged([str(diary.folder / runs[1])])
    rejudge(run.hosts["n"], {"thresholds": {"min_h2d_gbs": 5}, "model_thresholds": {}, "waivers": []})
    assert {outcome[:24] for _, outcome in outcomes(record_of(saved_again(run)))} == {"Not shown to be repaired"}


def test_a_retest_says_that_it_is_part_of_the_fleet_and_has_the_first_runs_digest(diary, facts):
    first = diary.run({"n": facts["memtest"], "other": twin(facts["sound"], "other")})["run"]["id"]
    for _ in range(2):
        record = Acceptance.in_folder(diary.folder / validate(diary, facts["sound"]))
    assert record.headline.startswith("Part of the fleet: this node is fit")
    assert "That is 1 of the fleet's 2 nodes" in record.text("scope")
    assert "gpu_report_from=history" in record.text("scope")
    assert "gpu_report_from" not in record_of(diary.fleet(["n"])).text("scope")
    digest = hashlib.sha256((diary.folder / first / "results.jsonl").read_bytes()).hexdigest()
    assert record.rows("runs")[0] == [f"{first} earlier run", "\N{EN DASH}", digest]
    assert record_of(diary.fleet(None)).headline.startswith("These 2 nodes are fit")


def test_a_drill_leaves_nothing_and_old_entries_go(diary, facts, monkeypatch):
    monkeypatch.setattr(apply, "MAX_HOST_ENTRIES", 2)
    drill = facts["memtest"] | {"gpu_memtest": dict(facts["memtest"]["gpu_memtest"])}
    drill["gpu_memtest"]["parameters"] = drill["gpu_memtest"]["parameters"] | {"drill": True}
    runs = [validate(diary, step) for step in (*[AWAY, facts["sound"]] * 4, drill, facts["sound"])]
    rows = Acceptance.in_folder(diary.folder / runs[-1]).rows("repairs")
    assert [row[1].split()[-1] for row in rows] == [runs[4], runs[6]]
