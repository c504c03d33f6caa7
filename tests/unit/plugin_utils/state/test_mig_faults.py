"""A MIG node's verdict, and how a fault stands against the parent while the layout changes."""

import pytest

from tests.support.changed_facts import only
from tests.support.history import Diary, finding, found, replace_gpu
from tests.support.node import Node
from tests.support.simulated import measure
from tests.unit.plugin_utils.state.test_standing import at_the_gate

GPU = "0000:3b:00.0"
MIXED = ("3g.40gb", "1g.10gb")


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    def with_layout(*profiles, faulty=None, swapped=False):
        node = Node(tmp_path_factory.mktemp("mig") / "n", layout="direct")
        if swapped:
            replace_gpu(node.gpu, 7)
        targets = [node.gpu.add_instance(profile) for profile in profiles] or [node.gpu]
        if faulty is not None:
            targets[faulty].stuck_at_zero = [(4096, 3)]
        return measure(node, ("health", "memtest"))

    return {
        "mixed": with_layout(*MIXED),
        "mixed, faulty": with_layout(*MIXED, faulty=1),
        "other": with_layout("2g.20gb"),
        "other, faulty": with_layout("2g.20gb", faulty=0),
        "other, new GPU": with_layout("2g.20gb", swapped=True),
        "spanning": with_layout("7g.80gb"),
        "whole": with_layout(),
        "whole, faulty": with_layout(faulty=0),
    }


def test_a_sound_node_passes_and_says_what_lay_in_no_instance(tmp_path, facts):
    diary = Diary(tmp_path)
    host = diary.host(facts["mixed"])
    assert (host["status"], host["tested"]) == ("pass", ["health", "memtest"])
    message = finding(host, "coverage.outside_instances")["message"]
    assert message.startswith("42% of the SMs and 38% of the memory lie in no MIG instance")
    # The totals of another layout are no regression.
    for layout in ("whole", "whole", "whole", "other", "spanning"):
        host = diary.host(facts[layout])
        assert found(host) == []
    assert host["findings"] == []


@pytest.mark.parametrize(
    ("runs", "stands"),
    [
        (["mixed, faulty", "other"], True),
        (["mixed, faulty", "other", "mixed"], False),
        (["mixed, faulty", "spanning"], False),
        (["mixed, faulty", "whole"], False),
        (["mixed, faulty", "other, new GPU"], False),
        (["mixed, faulty", "other, faulty", "other"], True),
        (["whole, faulty", "mixed"], True),
        (["whole, faulty", "mixed, faulty", "mixed"], True),
        (["whole, faulty", "mixed", "whole"], False),
    ],
    ids=str,
)
def test_a_fault_stands_against_the_parent_until_its_place_is_tested_again(tmp_path, facts, runs, stands):
    diary = Diary(tmp_path)
    first, *_, last = [diary.host(facts[name]) for name in runs]
    assert finding(first, "memtest.errors")["gpu"] == GPU
    assert found(last, "fail") == ([("history.standing", GPU)] if stands else [])
    assert diary.as_it_stands()["n"]["status"] == last["status"]
    if stands:
        assert "Retest with MIG off" in finding(last, "history.standing")["action"]
    reason = None  # The gate must agree when it knows only the scheduler's reason.
    for name in runs:
        reason = at_the_gate(facts[name], reason)
    assert bool(reason) == stands


def test_a_hooks_reason_never_comes_to_demand_the_whole_gpu(facts):
    reason = at_the_gate(only(facts["mixed"], "health"), f"prolog: memtest.errors on {GPU}")
    assert "must pass: memtest" in reason
    assert at_the_gate(facts["mixed"], reason) is None


def test_wrong_copies_on_one_instance_need_that_instance_again(tmp_path):
    def copies(name, *profiles, faulty=False):
        node = Node(tmp_path / name / "n", layout="direct")
        [node.gpu.add_instance(profile) for profile in profiles][-1].corrupts_copies = faulty
        return measure(node, ("pcie",))

    diary = Diary(tmp_path)
    runs = copies("faulty", *MIXED, faulty=True), copies("other", "2g.20gb"), copies("same", *MIXED)
    assert [diary.host(run)["status"] for run in runs] == ["fail", "fail", "pass"]
