"""A failure that only other nodes reveal reaches the node's journal, and leaves it by the one rule for clearing."""

import copy
import secrets

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import Journal, read_entries, read_excerpt
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal_entries import JournaledRun
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, observation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.journal_updates import journal_update
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import attach_pasts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.samples import samples_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.state import State
from tests.support.node import Node
from tests.support.simulated import as_run, measure, twin

WRONG = {"replay": {"step_digests": "b" * 16}, "pcie": {"h2d_gbs": 1.0}}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return measure(Node(tmp_path_factory.mktemp("nodes") / "node"), ("health", *WRONG))


@pytest.fixture
def validate(sound, tmp_path):
    """Return a function that gives n's status, with no history. With no peers it is like the node command."""

    def status(probe, peers=0, own=(), shared=()):
        fact, root, validation = f"gpu_{probe}", str(tmp_path), secrets.token_hex(8)
        facts = copy.deepcopy({key: sound[key] for key in ("gpu_info", fact)})
        facts[fact]["gpus"][0].update(shared)
        hosts = {name: twin(facts, name) for name in ("n", *map(str, range(peers)))}
        hosts["n"][fact]["gpus"][0].update(own)
        run = as_run(hosts)
        host = run.hosts["n"]
        host.plan |= {"validation": validation, "thresholds": {"fail_on_outliers": True}}
        host.journal.append(read_excerpt(root))
        ((key, record),) = host.records.items()
        source = {"validation": validation, "run": "r", "level": "quick"}
        with JournaledRun(PROBES[probe], record["parameters"], root, source) as journaled:
            host.records[key] = journaled.finish(record, host.info)
        attach_pasts(State(), run, samples_by_host(run))
        fleet = judge_fleet(run)
        if peers and (update := journal_update(observation_of(run, host, fleet.verdicts["n"], fleet.peers["n"]))):
            Journal(root).update(update)
        return fleet.verdicts["n"]["status"]

    return status


def compared_entries(root):
    return sum("comparison" in entry for entry in read_entries(str(root)))


@pytest.mark.parametrize("probe", WRONG)
def test_the_node_fails_until_it_gives_a_right_result(validate, probe, tmp_path):
    assert [validate(probe, peers=9, own=WRONG[probe]) for _ in range(3)] == ["fail"] * 3
    assert compared_entries(tmp_path) == 1
    assert [validate("health"), validate(probe, own=WRONG[probe]), validate("health")] == ["fail"] * 3
    assert [validate(probe), validate("health"), validate(probe), validate("health")] == ["pass"] * 4
    validate("health", peers=1)
    assert compared_entries(tmp_path) == 0


def test_the_node_forgets_what_only_like_nodes_could_clear(validate):
    upgraded = {"cublas_version": "99", "step_digests": "c" * 16}
    assert validate("replay", peers=2, own=WRONG["replay"]) == "fail"
    assert [validate("replay", shared=upgraded), validate("health", peers=2), validate("health")] == ["fail"] * 3
    assert [validate("replay", peers=2, shared=upgraded), validate("health")] == ["pass"] * 2
