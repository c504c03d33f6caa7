"""What a fleet costs the controller: the real playbook, over real ssh on loopback, at the default of 5 forks.

python -m benchmarks.scale [replayed] [live] [overlap] [rounds] [thousand]

replayed  1, 20, 50, 125 and 200 nodes of eight GPUs, which replay a stand-in node's answers
live      20 and 200 stand-in nodes of one GPU, whose probes all run on this machine
overlap   50 stand-in nodes with a probe that takes 60 s
rounds    100 replayed nodes, without and with the test between nodes
thousand  1,000 replayed nodes; only if it is named, as it takes a quarter of an hour
"""

from __future__ import annotations

import contextlib
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.node_action import KEPT_CONNECTIONS
from benchmarks.common import Table, isolated
from benchmarks.controller_meter import Cost, measure
from benchmarks.network_model import Network
from benchmarks.replay import replay
from tests.support.fanout import ways
from tests.support.fleet import Fleet
from tests.support.sshd import Sshd

FEW, MANY = 20, 200


@contextlib.contextmanager
def fleet_of(hosts: int, gpus: int) -> Iterator[Fleet]:
    with tempfile.TemporaryDirectory(prefix="scale-") as folder, Sshd(Path(folder, "ssh")) as sshd:
        fleet = Fleet(folder, sshd)
        for number in range(hosts):
            # A connection of its own for each host, as a real fleet has.
            fleet.add(f"node{number:04}", gpus, "switches", ansible_control_path=f"{folder}/control{number}")
        # The nodes share this machine's cores, so their probes may take far longer than on a node of their own.
        for probe in ("health", "pcie", "uvm", "memtest"):
            fleet.options[probe] = fleet.options.get(probe, {}) | {"timeout": "30m"}
        fleet.vars["gpu_validate_reconnect_timeout"] = "30m"
        yield fleet


def validate(fleet: Fleet, playbook: str = "validate") -> Cost:
    command = [sys.executable, "-m", "ansible", "playbook", "-i", str(fleet.write()), f"fleetcheck.gpu.{playbook}"]
    command += ["-e", json.dumps(fleet.extra_vars)]
    cost = isolated(measure, command, fleet.root, fleet.environment)
    verdicts = Counter(fleet.verdicts().values())
    if verdicts["pass"] + verdicts["warn"] != len(fleet.nodes):
        raise SystemExit(f"{(fleet.root / 'output').read_text()[-4000:]}\nThe nodes are not all fit: {verdicts}")
    return cost


def grow(table: Table, cost_of: Callable[[int], Cost], *other_sizes: int) -> dict[int, Cost]:
    costs = {}
    for hosts in sorted({FEW, MANY, *other_sizes}):
        costs[hosts] = cost = cost_of(hosts)
        table.note(f"{hosts} hosts: wall time, s", cost.wall_s)
        table.note(f"{hosts} hosts: controller CPU, s", cost.cpu_s)
        table.note(f"{hosts} hosts: the reference work meanwhile, ms", cost.reference_ms)
        table.note(f"{hosts} hosts: controller memory, MB", cost.peak_mb)
        table.note(f"{hosts} hosts: the same without ssh clients, MB", cost.ansible_peak_mb)
    few, many = costs[FEW], costs[MANY]
    table.target(f"CPU per host at {FEW} hosts, s", few.cpu_s / FEW, "<=", 1)
    table.target(f"CPU per host at {MANY} hosts, s", many.cpu_s / MANY, "<=", 1)
    table.target("Memory per added host, MB", (many.peak_mb - few.peak_mb) / (MANY - FEW), "<=", 1)
    table.note("The same without ssh clients, MB", (many.ansible_peak_mb - few.ansible_peak_mb) / (MANY - FEW))
    return costs


def replayed(table: Table, gpus: int = 8) -> None:
    def cost_of(hosts: int) -> Cost:
        with fleet_of(hosts, gpus) as fleet:
            replay(original, fleet)
            return validate(fleet)

    def slope(start: int, end: int) -> float:
        return (costs[end].in_references - costs[start].in_references) / (end - start)

    # Each host after the first KEPT_CONNECTIONS logs in twice, so linear growth is checked only above that size.
    step, middle = KEPT_CONNECTIONS, (KEPT_CONNECTIONS + MANY) // 2
    with fleet_of(1, gpus) as original:
        validate(original)
        costs = grow(table, cost_of, 1, step, middle)
    table.note(f"CPU per added host, above {step} hosts over below", slope(step, MANY) / slope(1, step))
    curve = slope(middle, MANY) / slope(step, middle)
    table.target(f"CPU per added host, from {middle} to {MANY} over from {step} to {middle}", curve, "<=", 1.25)


def thousand(table: Table, hosts: int = 1000) -> None:
    with fleet_of(1, 8) as original, fleet_of(hosts, 8) as fleet:
        validate(original)
        replay(original, fleet)
        cost = validate(fleet)
        table.note("report.html, MB", (fleet.latest / "report.html").stat().st_size / 1e6)
    table.note("Wall time, s", cost.wall_s)
    table.note("The reference work meanwhile, ms", cost.reference_ms)
    table.note("Controller memory, MB", cost.peak_mb)
    table.note("Controller CPU per host, s", cost.cpu_s / hosts)


def live(table: Table) -> None:
    def cost_of(hosts: int) -> Cost:
        with fleet_of(hosts, 1) as fleet:
            return validate(fleet)

    grow(table, cost_of)


def overlap(table: Table, hosts: int = 50) -> None:
    """Check that all nodes are loaded at once. If each probe held one of the 5 forks, this would take ten minutes."""
    with fleet_of(hosts, 1) as fleet:
        fleet.vars["gpu_validate_probes"] = ["memtest"]
        fleet.options["memtest"] |= {"tests": "bit_fade", "fade_time": "30s"}  # It sleeps, twice.
        cost = validate(fleet)
        records = [host["probes"]["memtest"] for host in fleet.report()["hosts"].values()]
    starts = [datetime.strptime(record["started_at"], "%Y-%m-%dT%H:%M:%SZ") for record in records]
    table.note("The shortest probe, s", min(record["duration_s"] for record in records))
    table.note("From the first node's start to the last one's, s", (max(starts) - min(starts)).total_seconds())
    table.note("Controller CPU, s", cost.cpu_s)
    table.target(f"{hosts} hosts with a 60 s probe: wall time, s", cost.wall_s, "<=", 300)


def rounds(table: Table, hosts: int = 100, fanout: str = "ansible", most_s: float = 1) -> None:
    """Measure what the rounds add. Two ports in a hundred are slow enough to warn, so that there are retests."""
    racks: dict[str, str | None] = {f"node{number:04}": f"r{number // 32}" for number in range(hosts)}
    slow = random.Random(1).sample([(name, rail) for name in racks for rail in range(8)], hosts * 8 // 50)
    network, costs = Network(racks, ports=dict.fromkeys(slow, 0.75)), []
    network.play()
    with fleet_of(1, 8) as original:
        validate(original)
        for played in (None, network):
            with fleet_of(hosts, 8) as fleet:
                replay(original, fleet, played)
                fleet.vars |= {"gpu_validate_internode": bool(played), "gpu_fanout": fanout}
                for name, rack in racks.items():
                    fleet.host_vars[name]["gpu_validate_rack"] = rack
                costs.append(validate(fleet))
                if fanout == "clustershell" and ways((fleet.root / "output").read_text()) != (hosts, {}):
                    raise SystemExit("Some hosts went Ansible's way.")
    without, with_rounds = costs
    table.note("CPU per host without the rounds, s", without.cpu_s / hosts)
    table.note("The reference work with the rounds, over without", with_rounds.reference_ms / without.reference_ms)
    table.note("Wall time that the rounds add, s", with_rounds.wall_s - without.wall_s)
    table.target("CPU per host that the rounds add, s", (with_rounds.cpu_s - without.cpu_s) / hosts, "<=", most_s)


def main(names: list[str]) -> int:
    parts: dict[str, Callable[[Table], None]] = {
        "replayed": replayed,
        "live": live,
        "overlap": overlap,
        "rounds": rounds,
    }
    names = names or list(parts)
    parts["thousand"] = thousand
    if not set(names) <= set(parts):
        raise SystemExit(__doc__)
    table = Table()
    for name in names:
        print(name, flush=True)
        parts[name](table)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
