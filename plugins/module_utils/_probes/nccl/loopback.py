"""Tests each RDMA port with a loopback: two of the node's GPUs run collectives that must go through that port."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from ..._collectives.definitions import PORT_COLLECTIVES
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.entries import part_entry
from ..._core.info import GpuInfo
from ..._hardware.nccl.settings import ONLY_THE_NETWORK, settings_for_ports
from ..._hardware.pci.links import path_between
from ..._hardware.pci.sysfs import pci_device
from ..._hardware.rdma.counters import PortLoad, PortWatch
from ..._hardware.rdma.efa import efa_shares_gbit
from ..._hardware.rdma.ports import RdmaPort, nearest_gpus
from .all_gpus import group_entry, pci_addresses, team_checks
from .metrics import highest_floor, is_broken, port_floors, ran_over_rdma, why_no_floor
from .record import EFA_LOOPBACK, NcclGroup, NcclPort

_CLEARLY_FASTER = 1.25


class Loopback(NamedTuple):
    port: RdmaPort
    gpus: tuple[GpuInfo, GpuInfo]


def _in_batches(loopbacks: Sequence[Loopback]) -> Iterator[list[Loopback]]:
    """Divide loopbacks into batches that can run at once, because they share no GPU and no network card."""
    waiting = list(loopbacks)
    while waiting:
        batch: list[Loopback] = []
        busy: set[str] = set()
        for loopback in waiting:
            needed = {*pci_addresses(loopback.gpus), loopback.port.card}
            if busy.isdisjoint(needed):
                batch.append(loopback)
                busy |= needed
        waiting = [loopback for loopback in waiting if loopback not in batch]
        yield batch


def _port_entry(runner: TeamRunner, loopback: Loopback, result: TeamResult, load: PortLoad) -> NcclPort:
    port, host_root = loopback.port, runner.context.settings.host_root
    bus_gbs = result.mean("all_reduce", "gbs")
    sent_bytes = sum(report.get("sent_bytes", 0) for report in result.reports)
    carried_percent = None
    if sent_bytes and load["sent_bytes"] is not None:
        carried_percent = round(100 * load["sent_bytes"] / sent_bytes, 1)
    nic = port.towards_gpus
    gpu_devices = [pci_device(host_root, address) for address in pci_addresses(loopback.gpus)]
    return {
        **part_entry(port.id, port.model),
        **team_checks(runner, result),
        "gpus": pci_addresses(loopback.gpus),
        "rate_gbit": port.rate_gbit,
        "distances": [path_between(nic, gpu).distance if nic else "unknown" for gpu in gpu_devices],
        "gpu_direct": sum(any(connection.gpu_direct for connection in log.connections) for log in result.logs),
        "loopback_gbs": None if bus_gbs is None else round(2 * bus_gbs, 2),  # Both ranks send through this port.
        "first_loopback_gbs": None,
        "first_trouble": None,
        "better_between": None,
        "jointly": False,
        "carried_percent": carried_percent,
        "ports_in_log": sorted({name for log in result.logs for name in log.ports}),
        "new_errors": load["new_errors"],
        "watched_s": load["watched_s"],
    }


def _run_batch(runner: TeamRunner, batch: Sequence[Loopback]) -> dict[str, NcclPort]:
    """Return each port's entry, keyed by port id. A loopback that a GPU's problem cut short gives no entry."""
    batch = [loopback for loopback in batch if all(gpu in runner.usable_gpus for gpu in loopback.gpus)]
    watch = PortWatch([loopback.port for loopback in batch])
    results = runner.run(
        [Team(gpus, PORT_COLLECTIVES, ONLY_THE_NETWORK | settings_for_ports([port])) for port, gpus in batch]
    )
    loads = watch.result()
    return {
        loopback.port.id: _port_entry(runner, loopback, result, loads[loopback.port.id])
        for loopback, result in zip(batch, results)
        if not result.gpu_problems()
    }


def _plan_loopbacks(
    runner: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo], skip_nearest: int = 0
) -> dict[str, Loopback]:
    """Choose the two GPUs for each port's loopback, keyed by port id.

    They are the GPUs nearest to the port, once up to `skip_nearest` of the very nearest are left out.
    """
    usable = {gpu["pci_address"] or "": gpu for gpu in gpus if gpu in runner.usable_gpus}
    if len(usable) < 2:
        return {}
    addresses, skipped = list(usable), min(skip_nearest, len(usable) - 2)
    nearest_first = nearest_gpus(ports, addresses, runner.context.settings.host_root)
    loopbacks = {}
    for port in ports:
        first, *others = nearest_first[port.id][skipped:]
        # Prefer the fixed pairs 0 and 1, 2 and 3, and so on. These are the GPUs that may share a PCIe switch. Fixed
        # pairs also do not overlap, so more loopbacks can run at once.
        neighbour = addresses[min(addresses.index(first) ^ 1, len(addresses) - 1)]
        second = neighbour if neighbour in others else others[0]
        loopbacks[port.id] = Loopback(port, (usable[first], usable[second]))
    return loopbacks


def _slow_port_ids(runner: TeamRunner, ports: Sequence[NcclPort]) -> list[str]:
    context = runner.context

    def is_slow(port: NcclPort) -> bool:
        if is_broken(port) or not ran_over_rdma(port) or why_no_floor(context.parameters, port["shared"]):
            return False
        bounds = port_floors(port, ports, context.limits(context.gpus[0]["name"]))
        return (port["loopback_gbs"] or 0) < highest_floor(bounds)

    return [port["id"] for port in ports if is_slow(port)]


def _merge_tries(first: NcclPort, second: NcclPort) -> NcclPort:
    """Merge two tries between the same GPUs. The better rate counts, but the faults of both tries are kept."""
    counters = sorted({*first["new_errors"], *second["new_errors"]})
    neither_finished = first["trouble"] and second["trouble"]
    return {
        **(second if first["trouble"] else first),
        "loopback_gbs": max(first["loopback_gbs"] or 0, second["loopback_gbs"] or 0) or None,
        "first_loopback_gbs": first["loopback_gbs"],
        "first_trouble": None if neither_finished else first["trouble"] or second["trouble"],
        "wrong_elements": first["wrong_elements"] + second["wrong_elements"],
        "new_errors": {name: first["new_errors"].get(name, 0) + second["new_errors"].get(name, 0) for name in counters},
        "watched_s": round(first["watched_s"] + second["watched_s"], 1),
    }


def _did_better(with_far_gpus: NcclPort, with_near_gpus: NcclPort) -> bool:
    """Return whether a port did clearly better with two distant GPUs. The nearest GPUs' path is then at fault."""
    if not ran_over_rdma(with_far_gpus) or is_broken(with_far_gpus):
        return False
    is_faster = (with_far_gpus["loopback_gbs"] or 0) > _CLEARLY_FASTER * (with_near_gpus["loopback_gbs"] or 0)
    return is_faster or is_broken(with_near_gpus)


def measure_loopbacks(runner: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo]) -> list[NcclPort]:
    """Test each port. A port that does badly gets a second try, and then a try between two other GPUs."""
    entries: dict[str, NcclPort] = {}  # by port id
    for batch in _in_batches(list(_plan_loopbacks(runner, ports, gpus).values())):
        entries |= _run_batch(runner, batch)

    near = _plan_loopbacks(runner, ports, gpus)  # Plan again, as a GPU may have dropped out.
    unfinished = [near[port_id] for port_id in near if port_id not in entries or entries[port_id]["trouble"]]
    # Retry each slow port by itself, in case the loopbacks that ran beside it slowed it down.
    slow_alone = [[near[port_id]] for port_id in _slow_port_ids(runner, list(entries.values())) if port_id in near]
    for batch in (*_in_batches(unfinished), *slow_alone):
        for port_id, second_try in _run_batch(runner, batch).items():
            entries[port_id] = _merge_tries(entries[port_id], second_try) if port_id in entries else second_try

    bad_ids = _slow_port_ids(runner, list(entries.values()))
    bad_ids += [port_id for port_id, entry in entries.items() if is_broken(entry)]
    far = [
        loopback
        for port_id, loopback in _plan_loopbacks(runner, ports, gpus, skip_nearest=2).items()
        if port_id in bad_ids and set(pci_addresses(loopback.gpus)) != set(entries[port_id]["gpus"])
    ]
    for batch in _in_batches(far):
        for port_id, with_far_gpus in _run_batch(runner, batch).items():
            if _did_better(with_far_gpus, entries[port_id]):
                entries[port_id]["better_between"] = with_far_gpus["gpus"]

    skipped = {"tested": False, "skipped": "a loopback needs two sound GPUs"}
    return [entries.get(port.id) or cast(NcclPort, {**part_entry(port.id, port.model), **skipped}) for port in ports]


def measure_efa_loopback(
    runner: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo], site: Mapping[str, str]
) -> tuple[list[NcclGroup], list[NcclPort]]:
    """Run all GPUs through all EFA cards at once, because EFA's NCCL plugin cannot be restricted to one card."""
    usable = [gpu for gpu in gpus if gpu in runner.usable_gpus]
    if not ports or len(usable) < 2:
        return [], []
    watch = PortWatch(ports)
    (result,) = runner.run([Team(usable, PORT_COLLECTIVES, ONLY_THE_NETWORK)])
    if result.gpu_problems():
        return [], []
    group, loads = group_entry(EFA_LOOPBACK, runner, result, site), watch.result()
    # Each GPU's share of the EFA bandwidth. Divide by all the node's GPUs, including those left out of the test,
    # because a GPU uses only the cards nearest to it.
    total_gbs = sum(efa_shares_gbit(ports, runner.context.settings.host_root).values()) / 8
    group["medium"], group["line_rate_gbs"] = "efa", round(total_gbs / len(runner.context.survey.gpus), 2)

    entries = []
    for port in ports:
        entry = _port_entry(runner, Loopback(port, (usable[0], usable[1])), result, loads[port.id])
        if entry["carried_percent"]:  # Rescale, so that 100% means that the card carried an equal share of the bytes.
            entry["carried_percent"] = round(entry["carried_percent"] * len(ports), 1)
        entry.update({"gpus": group["gpus"], "jointly": True, "loopback_gbs": None})
        entries.append(entry)
    return [group], entries
