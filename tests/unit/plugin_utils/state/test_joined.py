"""What clears a failure of a link between GPUs, or of the network between nodes."""

import pytest

from tests.support import machines, rdma
from tests.support.history import finding, found
from tests.support.nccl import plant_on_port
from tests.support.probes import run_module
from tests.unit.plugin_utils.state.test_standing import at_the_gate

pytestmark = pytest.mark.slow
STANDS = [("history.standing", "mlx5_0/1")]


def measured(node, *probes):
    options = {"nccl": {"repeats": 1}}
    results = (run_module(probe, node, fail_on="never", **options.get(probe, {})) for probe in ("health", *probes))
    return {key: fact for result in results for key, fact in result["ansible_facts"].items()}


def test_a_ports_failure_stands_until_it_passes_or_is_ignored(diary, tmp_path):
    node = machines.bridged_pair(tmp_path / "node")
    plant_on_port(nic := rdma.fit_nics(node)[0], corrupts=True)
    failing, passive = measured(node, "network", "nccl"), measured(node, "network")
    diary.host(failing)
    assert "ignore_ports" in finding(diary.host(passive), "history.standing")["action"]
    assert found(diary.host(passive, thresholds={"ignore_ports": ["mlx5_0"]})) == []
    assert found(diary.host(passive)) == STANDS
    plant_on_port(nic, corrupts=False)
    mended, reason = measured(node, "network", "nccl"), at_the_gate(failing, None)
    assert found(diary.host(mended), "fail") == []
    assert at_the_gate(passive, reason)
    assert at_the_gate(mended, reason) is None
