"""The real playbook on real NCCL. Four inventory hosts share the one card, and NCCL takes them for four machines."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.fleet import Fleet
from tests.support.network import findings_by_host
from tests.support.waiting import wait_until

HOSTS = ("one", "two", "three", "four")


@pytest.fixture
def sharing(card, tmp_path):
    fleet = Fleet(tmp_path)
    fleet.vars |= {"ansible_python_interpreter": sys.executable, "gpu_runtime_install": False}
    fleet.vars |= {"gpu_validate_internode": True, "gpu_validate_probes": "health"}
    for place, name in enumerate(HOSTS):
        (tmp_path / name).mkdir()  # With separate roots, the hosts do not wait for one lock.
        own = {"size": "16MiB", "nccl_environment": {"NCCL_HOSTID": name, "NCCL_RAS_ENABLE": 0}}
        fleet.add(
            name,
            gpu_validate_options={
                "all": {"gpus": [card["uuid"]], "allow_busy": True, "host_root": "/"},
                "internode": {**own, "host_root": str(tmp_path / name)},
            },
            gpu_validate_internode_address="127.0.0.1",
            gpu_validate_internode_ports=29600 + place,
        )
    return fleet


def connected_ranks_of(host):
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError, KeyError):
            settings = dict(each.split("=", 1) for each in file.read_text().split("\0") if "=" in each)
            if settings["NCCL_HOSTID"] == host and "Connected all" in Path(settings["NCCL_DEBUG_FILE"]).read_text():
                found.append(int(file.parent.name))
    return found


def test_four_hosts_pass(sharing):
    ended = sharing.play()
    assert sharing.verdicts() == dict.fromkeys(HOSTS, "pass"), ended.stdout
    for host in sharing.report()["hosts"].values():
        record = host["probes"]["internode"]
        trials = [trial for pair in record["pairs"] for trial in pair["trials"]]
        assert [(trial["transport"], trial["gbs"] > 0, trial["self_check"]) for trial in trials] == [
            ("NET/Socket", True, True)
        ] * 2
        assert [(group["nodes"], group["internode_gbs"] > 0) for group in record["groups"]] == [(4, True)]


def test_a_host_whose_ranks_are_stopped_is_named_alone(sharing):
    with sharing.start() as process:
        wait_until(lambda: [os.kill(pid, signal.SIGSTOP) for pid in connected_ranks_of("three")])
        output = process.communicate()[0]
    assert findings_by_host(sharing) == {"three": [("gpu.hung", "fail", None)]}, output
    assert connected_ranks_of("three") == []
