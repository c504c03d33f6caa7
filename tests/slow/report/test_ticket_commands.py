"""A ticket's commands repeat the fault when they are pasted into a shell."""

import json
import shlex

import pytest

from tests.support import gate
from tests.support.fleet import Fleet
from tests.support.history import found
from tests.support.nccl import plant_on_port
from tests.support.network import findings_by_host, wire
from tests.support.tickets import paste

NAME = "it's odd, this:one"
SITE_CHECKS = [
    {"name": "scratch", "command": {"__ansible_unsafe": "test -d '/no {{ such }}'"}},
    {"name": "licence", "command": "true SECRET"},
]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Validate a node whose faults show only under the options, thresholds and site check that -e sets."""
    fleet = Fleet(tmp_path_factory.mktemp("a fleet"))
    node = fleet.add(NAME)
    fleet.add("other")
    options = {"all": node.options, "memtest": {"size": "64MiB", "inject": [{"offset": 4096, "bit": 3}]}}
    fleet.play(
        "validate",
        "--limit=!other",
        gpu_validate_probes="health,host,memtest",
        gpu_validate_options=options,
        gpu_validate_expected_gpu_count=2,
        gpu_validate_site_checks=SITE_CHECKS,
        gpu_history=False,
    )
    (ticket,) = (fleet.latest / "tickets").iterdir()
    return fleet, ticket.read_text(), fleet.report()["hosts"][NAME]


def test_the_ticket_states_the_drill_and_names_the_site_check_to_add(first):
    _fleet, ticket, host = first
    assert {check for check, _ in found(host, "fail")} == {"gpu.count", "memtest.errors", "site.scratch"}
    assert ticket.startswith("Drill: ")
    assert ("SECRET" in ticket, "test -d" in ticket, "is never saved: site.scratch." in ticket) == (False, False, True)


def test_the_playbook_command(first):
    fleet, ticket, before = first
    earlier = fleet.latest.resolve()
    added = shlex.join(["-e", json.dumps({"gpu_validate_site_checks": SITE_CHECKS})])
    ended = paste(fleet, ticket, "ansible-playbook", added)
    assert fleet.latest.resolve() != earlier, ended
    assert list(hosts := fleet.report()["hosts"]) == [NAME]
    assert found(hosts[NAME], "fail") == found(before, "fail")
    assert hosts[NAME]["probes"]["memtest"]["parameters"] == before["probes"]["memtest"]["parameters"]


def test_the_node_command(first):
    fleet, ticket, before = first
    ended = paste(fleet, ticket, "fleetcheck-gpu", "--json --set 'site_checks={name: scratch, command: test -d /no}'")
    assert ended.returncode == 1, ended
    again = json.loads(ended.stdout)
    assert found(again, "fail") == found(before, "fail")
    assert again["probes"]["memtest"]["parameters"] == before["probes"]["memtest"]["parameters"]


def test_the_command_for_a_fault_between_nodes_brings_partners(fleet):
    nics = wire(fleet, ["a", "b", "c"], rails=1)
    plant_on_port(nics["b"][0], corrupts=True)
    fleet.play(gpu_history=False)
    earlier, before = fleet.latest.resolve(), findings_by_host(fleet)
    assert before == {"b": [("internode.wrong_results", "fail", "mlx5_0/1")]}
    ticket = (earlier / "tickets/b.txt").read_text()
    assert "fleetcheck-gpu check" not in ticket
    ended = paste(fleet, ticket, "ansible-playbook")
    assert fleet.latest.resolve() != earlier, ended
    assert findings_by_host(fleet) == before


def limit_of(ticket):
    words = shlex.split(next(line for line in ticket.splitlines() if line.startswith("  ansible-playbook ")))
    return words[words.index("--limit") + 1].split(",")


def test_the_command_for_an_unreachable_node_loads_three_sound_partners_of_its_rack_and_group(fleet):
    racks = dict.fromkeys(("foreign", "sick", "far1", "far2", "far3", "near", "down", "untested"), "r1")
    racks |= dict.fromkeys(("far1", "far2", "far3"), "r2")
    wire(fleet, list(racks), rails=1, racks=list(racks.values()))
    fleet.host_vars["foreign"]["gpu_validate_internode_group"] = "another fabric"
    fleet.nodes["sick"].gpu.answer("GetRemappedRows", [0, 0, 1, 0])
    reachable = dict(fleet.host_vars["down"])
    fleet.host_vars["down"] |= gate.unreachable()
    fleet.play("validate", "--limit", "!untested")
    ticket = (fleet.latest / "tickets/down.txt").read_text()
    assert limit_of(ticket) == ["down", "near", "far1", "far2"]

    fleet.host_vars["down"] = reachable
    fleet.write()
    gate.loaded(fleet)
    ended = paste(fleet, ticket, "ansible-playbook")
    assert fleet.verdicts() == dict.fromkeys(limit_of(ticket), "pass"), ended
    assert sorted(gate.loaded(fleet)) == sorted(limit_of(ticket))


def test_an_unreachable_node_has_partners_in_the_retest_and_its_command_has_only_the_runs(fleet):
    wire(fleet, ["a", "b", "c", "down"], rails=1)
    fleet.host_vars["down"] |= gate.unreachable()
    fleet.play()
    assert (fleet.latest / "retest.txt").read_text().split() == ["a", "b", "down"]

    fleet.play("validate", "--limit", "down")
    ticket = (fleet.latest / "tickets/down.txt").read_text()
    assert "this run had none. Add two sound nodes to --limit." in ticket
    gate.loaded(fleet)
    paste(fleet, ticket, "ansible-playbook")
    assert (limit_of(ticket), list(fleet.verdicts()), gate.loaded(fleet)) == (["down"], ["down"], [])


def test_the_command_for_a_standing_failure_of_a_pair_brings_that_partner(fleet):
    nics = wire(fleet, ["a", "b", "c", "d", "e", "f"], rails=1)
    plant_on_port(nics["f"][0], corrupts=True, beside=["e"])
    fleet.play()
    assert findings_by_host(fleet).keys() == {"e", "f"}
    fleet.play(gpu_validate_internode=False)
    assert limit_of((fleet.latest / "tickets/f.txt").read_text()) == ["f", "e", "a", "b"]

    fleet.play("validate", "--limit", "a,f", gpu_validate_internode=False)
    ticket = (fleet.latest / "tickets/f.txt").read_text()
    assert (limit_of(ticket), "A failure with e stands" in ticket) == (["f", "a"], True)
