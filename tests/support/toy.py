"""A fleet whose collection has one more probe: one more folder and one more line in the catalog."""

import shutil
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT

_LAST_PROBE = "\n\nPROBES:"


def collection_with_the_toy(root):
    collection = root / "ansible_collections/fleetcheck/gpu"
    for folder in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(CHECKOUT / folder, collection / folder)
    shutil.copy(CHECKOUT / "galaxy.yml", collection)
    probes = collection / "plugins/module_utils/_probes"
    shutil.copytree(Path(__file__).with_name("toy_probe"), probes / "toy")
    catalog = probes / "catalog.py"
    catalog.write_text(catalog.read_text().replace(_LAST_PROBE, f"\nfrom .toy.probe import TOY{_LAST_PROBE}"))
    return root


def toy_fleet(root):
    """Return three nodes with four ports each. The last port is too slow on two nodes, and waived on one of them."""
    fleet = Fleet(root / "fleet")
    fleet.environment["ANSIBLE_COLLECTIONS_PATH"] = str(collection_with_the_toy(root))
    fleet.environment["ANSIBLE_COLLECTIONS_SCAN_SYS_PATH"] = "false"
    waivers = {"waived": "toy3/1", "slow": "toy0/1"}
    for name, last_rate in {"slow": 5, "waived": 6, "lagging": 40}.items():
        waiver = [{"check": "toy.slow", "port": waivers[name], "reason": "Spring on order"}] if name in waivers else []
        node = fleet.add(name, gpu_validate_waivers=waiver)
        node.files |= {f"sys/class/toy/toy{port}": str(rate) for port, rate in enumerate((50, 50, 50, last_rate))}
    return fleet
