"""Drift in what the host probe reads, such as the memory size and the kernel's command line."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.simulated import as_run, measure, twin

GIB = 1 << 30


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return measure(make_a_server(Node(tmp_path_factory.mktemp("server"), 1, "switches")), ["health", "host"])


@pytest.fixture
def hosts(server):
    """Return eight sound like nodes, with the small differences that real nodes have."""
    hosts = {f"n{number}": twin(server, f"n{number}") for number in range(8)}
    for number, (name, facts) in enumerate(hosts.items()):
        node = facts["gpu_host"]["node"]
        memory_gib = 2015.51 if number == 3 else 2015.49
        node |= {"memory_bytes": int(memory_gib * GIB), "chassis_serial": name}
        node["kernel_command_line"] = f"root=UUID={name} ip=10.0.0.{number} iommu=pt ro"
    return hosts


def drifted(run):
    return {
        name: [found["message"] for found in verdict["findings"]]
        for name, verdict in judge_fleet(run).verdicts.items()
        if verdict["findings"]
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"memory_bytes": 1952 * GIB}, "The host memory in GiB is 1952; 7 of 8 like nodes have 2015."),
        ({"cpus_online": 4}, "The CPU count is 4; 7 of 8 like nodes have 8."),
        ({"nvswitches": 3}, "The NVSwitch count is 3; 7 of 8 like nodes have 0."),
        ({"bios_version": "2.3.0"}, "The BIOS is 2.3.0; 7 of 8 like nodes have 2.4.1."),
        ({"kernel": "6.5.0"}, "The kernel is 6.5.0; 7 of 8 like nodes have 6.8.0-51-generic."),
        (
            {"kernel_command_line": "ro root=/dev/sda"},
            "The kernel's command line is ro; 7 of 8 like nodes have iommu=pt ro.",
        ),
    ],
)
def test_the_host_that_differs_is_named_unless_it_is_another_server(hosts, change, words):
    hosts["n0"]["gpu_host"]["node"] |= change
    assert drifted(as_run(hosts)) == {"n0": [words]}
    hosts["n0"]["gpu_info"]["product"] = "Another server"
    assert drifted(as_run(hosts)) == {}


def test_the_number_of_nvlinks_up_is_compared_across_the_fleet(hosts):
    for name, facts in hosts.items():
        facts["gpu_health"]["gpus"][0]["nvlink"] |= {"up": 16 if name == "n0" else 18}
    assert any("number of NVLinks up is 16; 7 of 8" in message for message in drifted(as_run(hosts))["n0"])


def test_a_serial_is_compared_only_with_the_hosts_own_in_the_baseline(hosts):
    earlier = as_run(hosts)
    earlier.header["sources"] = ["earlier"]
    baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    hosts["n2"]["gpu_host"]["node"]["chassis_serial"] = "NEW"
    run = as_run(hosts)
    assert drifted(run) == {}
    run.baseline = baseline
    assert drifted(run) == {"n2": ["The chassis serial is NEW; in the baseline it was n2."]}
