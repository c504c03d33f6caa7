"""Fleets whose collection has one more probe: one more folder and one more line in the catalog."""

import shutil
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT


def _replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def _fleet_with_the_probe(root, name):
    """Return an empty fleet that runs a copy of the collection with this toy probe, and the copy's folder plugins."""
    collection = root / "ansible_collections/fleetcheck/gpu"
    for folder in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(CHECKOUT / folder, collection / folder)
    shutil.copy(CHECKOUT / "galaxy.yml", collection)
    probes = collection / "plugins/module_utils/_probes"
    shutil.copytree(Path(__file__).with_name(f"{name}_probe"), probes / name)
    _replace_in(probes / "catalog.py", "\n\nPROBES:", f"\nfrom .{name}.probe import {name.upper()}\n\nPROBES:")
    fleet = Fleet(root / "fleet")
    fleet.environment["ANSIBLE_COLLECTIONS_PATH"] = str(root)
    fleet.environment["ANSIBLE_COLLECTIONS_SCAN_SYS_PATH"] = "false"
    return fleet, collection / "plugins"


def relay_fleet(root):
    """Return an empty fleet whose collection has the toy probe that spans nodes, and that probe's planner."""
    fleet, plugins = _fleet_with_the_probe(root, "relay")
    rounds = plugins / "plugin_utils/_rounds"
    shutil.copytree(Path(__file__).with_name("relay_rounds"), rounds / "relay")
    _replace_in(rounds / "catalog.py", "\n\n_PLANNERS:", "\nfrom .relay.planner import RelayPlanner\n\n_PLANNERS:")
    _replace_in(rounds / "catalog.py", "[InternodePlanner]", "[InternodePlanner, RelayPlanner]")
    return fleet


def toy_fleet(root):
    """Return three nodes with four ports each. The last port is too slow on two nodes, and waived on one of them."""
    fleet, _plugins = _fleet_with_the_probe(root, "toy")
    waivers = {"waived": "toy3/1", "slow": "toy0/1"}
    for name, last_rate in {"slow": 5, "waived": 6, "lagging": 40}.items():
        waiver = [{"check": "toy.slow", "port": waivers[name], "reason": "Spring on order"}] if name in waivers else []
        node = fleet.add(name, gpu_validate_waivers=waiver)
        node.files |= {f"sys/class/toy/toy{port}": str(rate) for port, rate in enumerate((50, 50, 50, last_rate))}
    return fleet
