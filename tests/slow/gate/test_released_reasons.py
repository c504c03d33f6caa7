"""A node that an earlier release held is still the gate's, and must pass the same test. The schedulers are real."""

import pytest
import yaml

from tests.released import reasons
from tests.support import gate
from tests.support.paths import TESTS
from tests.support.slurm import Slurm, can_run

PINS = sorted((TESTS / "released").glob("*/reasons.yml"))
pytestmark = pytest.mark.parametrize("path", PINS, ids=lambda path: path.parent.name)
FAILED_A_LOAD = {"stress", "memtest", "outlier", "reviewed", "limit"}


def check_that_only_the_demanded_test_releases(fleet, pins, held):
    """`held` is a function that returns the reason of each node that the scheduler holds."""
    reasons.add_sound_nodes(fleet)

    def onboard(*names, **variables):
        ran = fleet.play("onboard", "--limit", ",".join(names), **variables)
        assert ran.returncode == 0, ran.stdout
        return {name: decision["must_pass"] for name, decision in gate.decisions(fleet).items() if name in held()}

    def options(name):
        return fleet.host_vars[name]["gpu_validate_options"][reasons.NODES[name][1]]

    demands = {name: pins[name]["must_pass"] for name in FAILED_A_LOAD}
    assert onboard(*pins, gpu_validate_probes=["health"]) == demands
    assert held().keys() == FAILED_A_LOAD
    assert held()["reviewed"].endswith("; until reviewed")
    assert held()["limit"].endswith("; at the limit")

    # Each retest falls short in one way. An outlier only warns, so the limit in the reason must hold the slow GPU.
    options("stress")["precisions"], options("memtest")["size"], options("limit")["iterations"] = ["fp16"], "2G", 1
    reasons.slow_one_gpu(fleet)
    onboard(*FAILED_A_LOAD)
    assert held().keys() == FAILED_A_LOAD

    reasons.add_sound_nodes(fleet)
    onboard(*FAILED_A_LOAD)
    assert held().keys() == {"reviewed"}
    onboard("reviewed", gpu_gate_reviewed=True)
    assert held() == {}


def test_in_slurm(fleet, need, path):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    pins = yaml.safe_load(path.read_text())
    with Slurm(fleet.root / "slurm", list(pins)) as slurm:
        for name, pin in pins.items():
            slurm.set(name, "drain", pin["slurm"])
        fleet.vars |= slurm.gate_vars
        check_that_only_the_demanded_test_releases(fleet, pins, lambda: reasons.in_slurm(slurm))


def test_in_kubernetes(fleet, api_server, path):
    pins = yaml.safe_load(path.read_text())
    api_server.kubectl("delete", "--raw=/api/v1/nodes")
    api_server.add_nodes(
        **{name: {"taints": [{"key": "fleetcheck.gpu/held", "effect": "NoSchedule"}]} for name in pins}
    )
    for name, pin in pins.items():
        api_server.kubectl("annotate", "node", name, f"{reasons.ANNOTATION}={pin['kubernetes']}")
    fleet.vars |= api_server.gate_vars
    check_that_only_the_demanded_test_releases(fleet, pins, lambda: reasons.in_kubernetes(api_server))
