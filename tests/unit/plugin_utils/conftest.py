import pytest

from tests.support.history import Diary
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.repair_runs import RepairedNode, sound_and_awaiting_a_reset
from tests.support.reports import sound_and_faulty
from tests.support.simulated import measure
from tests.support.simulated_cluster import measure_every_probe


@pytest.fixture(scope="session")
def report_facts(tmp_path_factory):
    return sound_and_faulty(tmp_path_factory.mktemp("nodes"))


@pytest.fixture(scope="session")
def eight(tmp_path_factory):
    """What the real modules find on a sound node with eight GPUs. Tests take twins of it."""
    return measure(Node(tmp_path_factory.mktemp("eight"), 8, "switches"))


@pytest.fixture(scope="session")
def facts(tmp_path_factory):
    """Of one node with two GPUs: sound, and with each of two faults on its second GPU."""
    node = Node(tmp_path_factory.mktemp("nodes") / "node", 2, "direct")

    def measured(*probes):
        return {
            key: fact
            for probe in probes
            for key, fact in run_module(probe, node, fail_on="never")["ansible_facts"].items()
        }

    sound = measured("health", "pcie", "memtest", "stress")
    node.gpus[1].wrong_words_per_product = 1
    stress = measured("stress")
    node.gpus[1].stuck_at_zero = [(1 << 20, 3)]
    return {"sound": sound, "stress": sound | stress, "memtest": sound | measured("memtest")}


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path / "reports")


@pytest.fixture(scope="session")
def repair_facts(tmp_path_factory):
    return sound_and_awaiting_a_reset(tmp_path_factory.mktemp("nodes"))


@pytest.fixture
def repaired(diary, repair_facts):
    return RepairedNode(diary, repair_facts)


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    return measure_every_probe(tmp_path_factory.mktemp("measured"))
