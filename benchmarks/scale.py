"""What a fleet costs the controller: the real playbook, over real ssh on loopback, against stand-in nodes.

python -m benchmarks.scale [hosts] [gpus] [overlap]
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.common import Table, isolated
from benchmarks.controller_meter import Cost, measure
from tests.support.fleet import Fleet
from tests.support.sshd import Sshd

FEW, MANY = 20, 200
# The nodes share this machine's cores, so their probes may take far longer than on a node of their own.
PATIENT = {"timeout": "30m"}
SLEEPING = {"tests": "bit_fade", "fade_time": "30s"}


def run(hosts: int, gpus: int = 1, memtest: dict[str, str] | None = None) -> tuple[Cost, dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="scale-") as folder, Sshd(Path(folder, "ssh")) as sshd:
        fleet = Fleet(folder, sshd)
        for number in range(hosts):
            # A connection of its own for each host, as a real fleet has.
            fleet.add(f"node{number:04}", gpus, "switches", ansible_control_path=f"{folder}/control{number}")
        for probe in ("health", "pcie", "uvm", "memtest"):
            fleet.options[probe] = fleet.options.get(probe, {}) | PATIENT
        if memtest:
            fleet.options["memtest"] |= memtest
            fleet.vars["gpu_validate_probes"] = ["memtest"]
        command = [sys.executable, "-m", "ansible", "playbook", "-i", str(fleet.write()), "fleetcheck.gpu.validate"]
        cost = isolated(measure, command, fleet.root, fleet.environment)
        verdicts = Counter(fleet.verdicts().values())
        if verdicts["pass"] + verdicts["warn"] != hosts:
            raise SystemExit(f"{Path(folder, 'output').read_text()[-4000:]}\nThe nodes did not all pass: {verdicts}")
        return cost, fleet.report()


def show(table: Table, what: str, cost: Cost) -> None:
    table.note(f"{what}: wall time, the nodes' work included, s", cost.wall_s)
    table.note(f"{what}: controller CPU, s", cost.cpu_s)
    table.note(f"{what}: controller memory, MB", cost.peak_mb)
    table.note(f"{what}: the same without ssh clients, MB", cost.ansible_peak_mb)


def by_hosts(table: Table) -> None:
    one, few, many = (run(hosts)[0] for hosts in (1, FEW, MANY))
    for what, cost in (("1 host", one), (f"{FEW} hosts", few), (f"{MANY} hosts", many)):
        show(table, what, cost)
    table.target(f"CPU per host at {FEW} hosts, s", few.cpu_s / FEW, "<=", 1)
    table.target(f"CPU per host at {MANY} hosts, s", many.cpu_s / MANY, "<=", 1)
    early, late = (few.cpu_s - one.cpu_s) / (FEW - 1), (many.cpu_s - few.cpu_s) / (MANY - FEW)
    table.target(f"CPU per added host, from {FEW} to {MANY} over from 1 to {FEW}", late / early, "<=", 1.25)
    table.target("Memory per added host, MB", (many.peak_mb - few.peak_mb) / (MANY - FEW), "<=", 1)
    table.note("The same without ssh clients, MB", (many.ansible_peak_mb - few.ansible_peak_mb) / (MANY - FEW))


def by_gpus(table: Table, hosts: int = 10) -> None:
    small, large = (run(hosts, gpus)[0] for gpus in (1, 8))
    show(table, f"{hosts} hosts of 1 GPU", small)
    show(table, f"{hosts} hosts of 8 GPUs", large)
    table.note("CPU per host that 8 GPUs add, s", (large.cpu_s - small.cpu_s) / hosts)
    table.note("Memory per host that 8 GPUs add, MB", (large.peak_mb - small.peak_mb) / hosts)


def overlap(table: Table, hosts: int = 50) -> None:
    """A probe that held its fork would take hosts / 5 times as long as on one node."""
    cost, report = run(hosts, memtest=SLEEPING)
    records = [host["probes"]["memtest"] for host in report["hosts"].values()]
    starts = [datetime.strptime(record["started_at"], "%Y-%m-%dT%H:%M:%SZ") for record in records]
    table.note("The shortest probe, s", min(record["duration_s"] for record in records))
    table.note("From the first node's start to the last one's, s", (max(starts) - min(starts)).total_seconds())
    table.note("Controller CPU, s", cost.cpu_s)
    table.target(f"{hosts} hosts, a 60 s probe, 5 forks: wall time, s", cost.wall_s, "<=", 300)


def main(names: list[str]) -> int:
    parts, table = {"hosts": by_hosts, "gpus": by_gpus, "overlap": overlap}, Table()
    if not set(names) <= set(parts):
        raise SystemExit(__doc__)
    for name in names or parts:
        parts[name](table)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
