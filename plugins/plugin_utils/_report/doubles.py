"""Hosts that show the same GPU. At most one of them has it now."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .._runs.run import Host, Run


class Doubles(NamedTuple):
    one_machine: list[str]  # One run reached the same GPU by several names, so some machine was not reached at all.
    outdated: dict[str, str]  # by host: the one in which a later run found a GPU of it


def _uuids(host: Host) -> set[str | None]:
    if host.info:
        return {gpu["uuid"] for gpu in host.info["gpus"]}
    own = (record for record in host.records.values() if "from_run" not in record)
    return {gpu["uuid"] for record in own for gpu in record["gpus"] if gpu["pci_address"]}


def doubles_in(run: Run) -> Doubles:
    holders: dict[str, list[Host]] = defaultdict(list)
    for host in run.hosts.values():
        for uuid in filter(None, _uuids(host)):
            holders[uuid].append(host)
    one_machine, outdated = set[str](), dict[str, str]()
    for hosts in (each for each in holders.values() if len(each) > 1):
        last = max(hosts, key=run.began)
        together = {host.name for host in hosts if host.plan["probed_by"] == last.plan["probed_by"]}
        one_machine |= together if len(together) > 1 else set()
        outdated |= {host.name: last.name for host in hosts if host.name not in together}
    return Doubles(sorted(one_machine), outdated)
