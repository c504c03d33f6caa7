"""The acceptance record of a delivery, merged from runs that each tested some of its nodes."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support.changed_facts import with_gpus, with_values
from tests.support.simulated import twin
from tests.unit.plugin_utils.report.acceptance.test_earlier_faults import record_of, saved_again, under


@pytest.fixture(params=["from the history", "listed"])
def merged(request, diary):
    def merge():
        if request.param == "listed":
            return load_merged([str(diary.folder / name) for name in diary.folders()])
        return diary.fleet(None)

    return merge


def test_a_node_that_gave_a_gpu_away_must_be_tested_again(diary, facts, merged):
    diary.run({"a": with_gpus(facts["sound"], "a0", "a1"), "b": with_gpus(facts["memtest"], "b0", "bad")})
    diary.run({"b": with_gpus(facts["sound"], "b0", "a1")})
    ((_, why, hosts),) = record_of(saved_again(merged())).rows("obstacles")
    assert ("has since been found in b" in why, hosts) == (True, "a")
    diary.run({"a": with_gpus(facts["sound"], "a0", "new")})
    assert record_of(merged()).accepts


def test_a_renamed_node_counts_once_if_the_inventory_lacks_its_old_name(diary, facts):
    for name in ("old", "new"):
        diary.run({name: facts["sound"]})
    assert record_of(diary.fleet(None, ["new"])).headline.startswith("This node is fit")
    assert not record_of(diary.fleet(None, ["old", "new"])).accepts
    assert not record_of(diary.fleet(None)).accepts


def stop_before(diary, facts, finished, unreached):
    recording = diary.start({name: twin(facts["sound"], name) for name in finished})
    recording.add({"event": "target", "host": name} for name in unreached)
    recording.finish(partial=True)


def test_a_stopped_run_is_made_whole_by_testing_what_it_left(diary, facts, merged):
    stop_before(diary, facts, "ab", "cd")
    diary.run({"c": twin(facts["sound"], "c")})
    assert record_of(merged()).headline.startswith(("Not accepted: 1 of 4", "Part of the fleet: these 3"))
    diary.run({"d": twin(facts["sound"], "d")})
    assert record_of(merged()).headline.startswith("These 4 nodes are fit")


def test_a_stopped_run_that_names_no_unfinished_host_stays_partial(diary, facts):
    stop_before(diary, facts, "ab", "")
    assert load_merged([str(diary.folder)]).partial


def test_a_killed_run_is_no_acceptance_of_the_hosts_that_it_had_judged(diary, facts, merged):
    recording = diary.start({"a": facts["sound"]})
    verdict = {"event": "verdict", "host": "a", "verdict": judge_fleet(recording.run).verdicts["a"]}
    recording.add([verdict, {"event": "target", "host": "b"}])
    assert "Partial run" in record_of(merged()).text("obstacles")


def test_what_a_killed_run_found_without_load_counts(diary, facts):
    diary.run({"n": facts["sound"]})
    diary.start({"n": under(with_values(facts["sound"], "health", 0, inforom_valid=False))[0]})
    assert "gpu.inforom" in record_of(saved_again(diary.fleet(None))).text("obstacles")
    diary.run({"n": facts["sound"]})
    assert record_of(diary.fleet(None)).accepts
