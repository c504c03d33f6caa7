"""What `gpu_fanout: clustershell` saves the controller: the real playbooks over real ssh, on replayed nodes of 8 GPUs.

python -m benchmarks.fanout [fleet] [rounds] [patrol] [--hosts 1000] [--earlier RELEASE]

fleet   validate at the quick level: directly, through four gateways, and directly with a quarter of the hosts
rounds  what the test between nodes adds, on 100 hosts and on all
patrol  a passive patrol by Ansible's own way, against `ansible -m ping`, on 200 hosts

RELEASE is a checkout or a git revision of 1.2.0, which `fleet` then runs too. That takes a quarter of an hour more.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import Table, isolated
from benchmarks.controller_meter import Cost, measure
from benchmarks.replay import replay
from benchmarks.report import collections_path
from benchmarks.scale import MANY, fleet_of, rounds, validate
from tests.support.fanout import add_gateway, gateway_cpu_s, ways
from tests.support.fleet import Fleet

# The earlier release's own benchmark and stand-in nodes, which its probes need.
_EARLIER_RUN = """
import dataclasses, json, sys
from benchmarks.scale import fleet_of, replay, validate
with fleet_of(1, 8) as original, fleet_of(int(sys.argv[1]), 8) as fleet:
    validate(original)
    replay(original, fleet)
    print(json.dumps(dataclasses.asdict(validate(fleet))))
"""


def earlier_cost(release: str, hosts: int) -> Cost:
    with tempfile.TemporaryDirectory(prefix="earlier-") as folder:
        collections = collections_path(release, Path(folder))
        checkout = collections / "ansible_collections/fleetcheck/gpu"
        paths = {"PYTHONPATH": f"{checkout}:{collections}", "ANSIBLE_COLLECTIONS_PATH": str(collections)}
        command = [sys.executable, "-c", _EARLIER_RUN, str(hosts)]
        return Cost(**json.loads(subprocess.check_output(command, cwd=checkout, env=os.environ | paths)))


def fanned_out_cost(table: Table, title: str, original: Fleet, hosts: int, gateway_count: int = 0) -> Cost:
    with fleet_of(hosts, 8) as fleet, contextlib.ExitStack() as stack:
        replay(original, fleet)
        names = [f"gateway{number}" for number in range(gateway_count)]
        gateways = [stack.enter_context(add_gateway(fleet, name)) for name in names]
        fleet.vars |= {"gpu_fanout": "clustershell", "gpu_fanout_gateways": names}
        cost = validate(fleet)
        if ways((fleet.root / "output").read_text()) != (hosts, {}):
            raise SystemExit("Some hosts went Ansible's way.")
        nodes_cpu_s = fleet.sshd.cpu_s()
        table.note(f"{title}: controller CPU per host, s", cost.cpu_s / hosts)
        table.note(f"{title}: the reference work meanwhile, ms", cost.reference_ms)
        table.note(f"{title}: wall time, s", cost.wall_s)
        table.note(f"{title}: the replayed nodes' own CPU, s", nodes_cpu_s)
        if gateways:
            table.note(f"{title}: the gateways' CPU per host, s", sum(map(gateway_cpu_s, gateways)) / hosts)
    table.target(f"{title}: memory, MB", cost.peak_mb, "<=", 1000)
    table.target(f"{title}: wall time, nodes' CPU included, s", cost.wall_s, "<=", 180)
    return cost


def login_cpu_s(fleet: Fleet, count: int = 200) -> float:
    """Return the CPU time of ssh alone, for a login that does nothing, with as many at once as a wave has."""
    own = fleet.sshd.host_vars
    ssh = f"ssh {own['ansible_ssh_common_args']} -i {own['ansible_ssh_private_key_file']} -p {own['ansible_port']}"
    command = ["sh", "-c", f"seq {count} | xargs -P 25 -n 1 {ssh} {own['ansible_host']} :"]
    return isolated(measure, command, fleet.root, {}).cpu_s / count


def fleet_costs(table: Table, hosts: int, earlier: str | None) -> None:
    with fleet_of(1, 8) as original:
        validate(original)
        table.note("One ssh login alone: CPU, s", login_cpu_s(original))
        quarter = fanned_out_cost(table, f"{hosts // 4} hosts", original, hosts // 4)
        direct = fanned_out_cost(table, f"{hosts} hosts", original, hosts)
        tree = fanned_out_cost(table, "Through gateways", original, hosts, gateway_count=4)
    table.target("Memory, over that of a quarter of the hosts", direct.peak_mb / quarter.peak_mb, "<=", 4)
    if earlier:
        before = earlier_cost(earlier, hosts)
        table.note("1.2.0: controller CPU per host, s", before.cpu_s / hosts)
        table.note("1.2.0: the reference work meanwhile, ms", before.reference_ms)
        table.note("1.2.0: wall time, s", before.wall_s)
        table.note("1.2.0: memory, MB", before.peak_mb)
        table.target("1.2.0's controller CPU over ours", before.cpu_s / direct.cpu_s, ">=", 6)
        table.target("The same, through gateways", before.cpu_s / tree.cpu_s, ">=", 10)


def rounds_costs(table: Table, hosts: int) -> None:
    for count in sorted({min(hosts, 100), hosts}):
        print(f"{count} hosts", flush=True)
        rounds(table, count, "clustershell", most_s=0.3)


def patrol(table: Table, hosts: int) -> None:
    """The history knows the hosts from one validation, as it does in any patrol but the first."""
    with fleet_of(1, 8) as original, fleet_of(hosts, 8) as fleet:
        validate(original)
        replay(original, fleet)
        fleet.vars["gpu_fanout"] = "clustershell"
        validate(fleet)
        del fleet.vars["gpu_fanout"]
        original.vars["gpu_validate_level"] = "passive"
        validate(original)
        replay(original, fleet)
        cost = validate(fleet, "patrol")
        command = [sys.executable, "-m", "ansible", "adhoc", "all", "-i", str(fleet.write()), "-m", "ping"]
        ping = isolated(measure, command, fleet.root, fleet.environment)
        if (fleet.root / "output").read_text().count("SUCCESS") != hosts:
            raise SystemExit("Not every host has answered the ping.")
    table.note("A passive patrol: controller CPU per host, s", cost.cpu_s / hosts)
    table.note("ansible -m ping: controller CPU per host, s", ping.cpu_s / hosts)
    table.note("The patrol's wall time over the ping's", cost.wall_s / ping.wall_s)
    table.target("The patrol's CPU over the ping's", cost.cpu_s / ping.cpu_s, "<=", 3)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=["fleet", "rounds", "patrol"])
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--earlier")
    arguments, table = parser.parse_args(), Table()
    parts = {
        "fleet": lambda: fleet_costs(table, arguments.hosts, arguments.earlier),
        "rounds": lambda: rounds_costs(table, arguments.hosts),
        "patrol": lambda: patrol(table, min(arguments.hosts, MANY)),
    }
    if not set(arguments.parts) <= set(parts):
        raise SystemExit(__doc__)
    for name in arguments.parts:
        print(name, flush=True)
        parts[name]()
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
