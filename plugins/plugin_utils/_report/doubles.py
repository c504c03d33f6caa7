"""Hosts that show the same GPU. At most one of them has it now."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .._runs.run import Host, Run
from .._state.machines import gpu_slots, seen_machine
from .._state.observation import in_start_order


class Doubles(NamedTuple):
    one_machine: list[str]  # One run reached the same GPU by several names, so some machine was not reached at all.
    outdated: dict[str, str]  # by host: the one in which a later run found a GPU of it


def doubles_in(run: Run) -> Doubles:
    holders: dict[str, list[Host]] = defaultdict(list)
    for host in run.hosts.values():
        if machine := seen_machine(host):
            for uuid in gpu_slots(machine):
                holders[uuid].append(host)
    one_machine, outdated = set[str](), dict[str, str]()
    for hosts in (each for each in holders.values() if len(each) > 1):
        last = in_start_order(hosts, lambda host: (run.began(host), host.plan["began"]))[-1]
        together = {host.name for host in hosts if host.plan["probed_by"] == last.plan["probed_by"]}
        one_machine |= together if len(together) > 1 else set()
        outdated |= {host.name: last.name for host in hosts if host.name not in together}
    return Doubles(sorted(one_machine), outdated)
