"""The rounds between nodes on a simulated fleet: how exactly faults are named, and how long the nodes would take."""

from __future__ import annotations

import argparse
import random
import time

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.record import Record
from benchmarks.common import Table
from benchmarks.network_model import Fault, Network

_RACK, _RAILS = 32, 8
_BAD_PORTS, _BAD_NODES, _NOISE = 0.02, 0.01, 0.03

Named = tuple[str, str | None]  # a host, and its port or None


def faulty_network(nodes: int, seed: int) -> Network:
    """Return a network with bad ports, bad nodes and one slow uplink.

    A fifth of the bad ports corrupt data or hang, and half of the bad nodes die or stall. The rest run at 10% to 70%.
    """
    chance, racks = random.Random(seed), {f"node{place:04d}": f"r{place // _RACK:02d}" for place in range(nodes)}

    def fault(others: tuple[str, ...], share: float) -> Fault:
        return chance.choice(others) if chance.random() < share else chance.uniform(0.1, 0.7)

    bad_nodes = chance.sample(list(racks), round(_BAD_NODES * nodes))
    ports = [(name, rail) for name in racks if name not in bad_nodes for rail in range(_RAILS)]
    return Network(
        dict(racks),
        _RAILS,
        _NOISE,
        seed,
        ports={
            port: fault(("corrupts", "hangs"), 0.2) for port in chance.sample(ports, round(_BAD_PORTS * nodes * _RAILS))
        },
        nodes={name: fault(("dies", "stalls"), 0.5) for name in bad_nodes},
        uplinks={(chance.choice(list(racks.values())), chance.randrange(_RAILS)): 0.5},
    )


def blamed_parts(records: dict[str, Record]) -> set[Named]:
    """Return the nodes and ports that have a finding, except those that the rounds left undecided or untested."""
    return {
        (name, finding["subject"]["id"])
        for name, record in records.items()
        for finding in record["findings"]
        if finding["status"] != "skip" and finding["subject"]["kind"] in ("node", "port")
        if finding["check"] not in ("internode.undecided", "internode.untested")
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments, table = parser.parse_args(), Table()
    for seed in range(1, arguments.seeds + 1):
        network, started = faulty_network(arguments.nodes, seed), time.process_time()
        records = network.play()
        planted: set[Named] = {(name, f"mlx5_{rail}/1") for name, rail in network.ports}
        planted |= {(name, None) for name in network.nodes}
        blamed, findings = blamed_parts(records), [found for record in records.values() for found in record["findings"]]
        causes = {
            found["subject"]["id"]
            for found in findings
            if found["check"] == "internode.path" and found["subject"]["kind"] == "group"
        }
        uplink_named = causes == {f"paths out of rack {rack} on rail {rail}" for rack, rail in network.uplinks}
        sound = records.keys() - {name for name, _port in planted}
        print(f"Seed {seed}: {len(network.ports)} bad ports, {len(network.nodes)} bad nodes, 1 bad uplink")
        table.target(
            "faults named exactly, %", 100 * (len(planted & blamed) + uplink_named) / (len(planted) + 1), ">=", 99
        )
        table.target("sound parts blamed", len(blamed - planted), "<=", 0)
        table.target("sound nodes unfit", sum(records[name]["status"] in ("fail", "error") for name in sound), "<=", 0)
        table.target("rounds", network.rounds, "<=", 6)
        table.target("modelled time on the nodes, s", network.modelled_s, "<=", 180)
        table.note(
            "planning, judging and simulating, CPU ms a host", (time.process_time() - started) / arguments.nodes * 1e3
        )
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
