"""Sends an all-reduce between two GPUs out through one NIC and back, for each NIC."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from ..._collectives.definitions import OVER_A_PORT
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.info import GpuInfo
from ..._core.probe_context import part_entry
from ..._hardware.nccl.settings import ONLY_THE_NETWORK, through
from ..._hardware.pci.links import path_between
from ..._hardware.pci.sysfs import pci_device
from ..._hardware.rdma.counters import PortLoad, PortWatch
from ..._hardware.rdma.efa import efa_shares_gbit
from ..._hardware.rdma.ports import RdmaPort, nearest_gpus
from .all_gpus import addresses, checked, group_entry
from .metrics import is_broken, loopback_floors, over_rdma, why_no_floor
from .record import EFA_LOOPBACK, NcclGroup, NcclPort

_CLEARLY_BETTER = 1.25


class Loop(NamedTuple):
    port: RdmaPort
    gpus: tuple[GpuInfo, GpuInfo]


def waves(loops: Sequence[Loop]) -> Iterator[list[Loop]]:
    """Loops run at once if they share no GPU and no card."""

    def needs(loop: Loop) -> set[str]:
        return {*addresses(loop.gpus), loop.port.card}

    left = list(loops)
    while left:
        wave: list[Loop] = []
        for loop in left:
            if not any(needs(loop) & needs(other) for other in wave):
                wave.append(loop)
        left = [loop for loop in left if loop not in wave]
        yield wave


def _entry(roster: TeamRunner, loop: Loop, result: TeamResult, load: PortLoad) -> NcclPort:
    port, host_root, bus_gbs = loop.port, roster.context.settings.host_root, result.mean("all_reduce", "gbs")
    moved = sum(report.get("sent_bytes", 0) for report in result.reports)
    nic, ends = port.towards_gpus, [pci_device(host_root, address) for address in addresses(loop.gpus)]
    return {
        **part_entry(port.id, port.model),
        **checked(roster, result),
        "gpus": addresses(loop.gpus),
        "rate_gbit": port.rate_gbit,
        "distances": [path_between(nic, end).distance if nic else "unknown" for end in ends],
        "gpu_direct": sum(any(each.gpu_direct for each in log.connections) for log in result.logs),
        "loopback_gbs": bus_gbs and round(2 * bus_gbs, 2),  # Both ranks send through the one port.
        "first_loopback_gbs": None,
        "first_trouble": None,
        "better_between": None,
        "jointly": False,
        "carried_percent": round(100 * load["sent_bytes"] / moved, 1)
        if moved and load["sent_bytes"] is not None
        else None,
        "ports_in_log": sorted({name for log in result.logs for name in log.ports}),
        "new_errors": load["new_errors"],
        "watched_s": load["watched_s"],
    }


def _run(roster: TeamRunner, wave: Sequence[Loop]) -> dict[str, NcclPort]:
    """A loop that a GPU's own problem cut short says nothing of its port."""
    wave = [loop for loop in wave if all(gpu in roster.usable for gpu in loop.gpus)]
    watch = PortWatch([loop.port for loop in wave])
    results = roster.run([Team(loop.gpus, OVER_A_PORT, ONLY_THE_NETWORK | through([loop.port])) for loop in wave])
    loads = watch.result()
    return {
        loop.port.id: _entry(roster, loop, result, loads[loop.port.id])
        for loop, result in zip(wave, results)
        if not result.own_problems()
    }


def _loops(
    roster: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo], passing_over: int
) -> dict[str, Loop]:
    """Each between the port's nearest GPU and the next, passing over some if the node has enough."""
    usable = {gpu["pci_address"] or "": gpu for gpu in gpus if gpu in roster.usable}
    if len(usable) < 2:
        return {}
    nearest, start = (
        nearest_gpus(ports, list(usable), roster.context.settings.host_root),
        min(passing_over, len(usable) - 2),
    )
    order = list(usable)

    def pair(port: RdmaPort) -> tuple[GpuInfo, GpuInfo]:
        first = nearest[port.id][start]
        # Its neighbour in the node's order is the one under the same switch, if any is. Fixed pairs also fill a wave.
        neighbour = order[min(order.index(first) ^ 1, len(order) - 1)]
        others = [gpu for gpu in nearest[port.id][start:] if gpu != first]
        return usable[first], usable[neighbour if neighbour in others else others[0]]

    return {port.id: Loop(port, pair(port)) for port in ports}


def _is_slow(roster: TeamRunner, port: NcclPort, ports: Sequence[NcclPort]) -> bool:
    if is_broken(port) or not over_rdma(port) or why_no_floor(roster.context.parameters, port["shared"]):
        return False
    bounds = loopback_floors(port, ports, roster.context.limits(roster.context.gpus[0]["name"]))
    return (port["loopback_gbs"] or 0) < max(bounds["warn"] or 0, bounds["fail"] or 0)


def _with_second_try(first: NcclPort, second: NcclPort) -> NcclPort:
    """Between the same GPUs. The better rate counts, but wrong data, errors and a first failure are not forgotten."""
    names = {*first["new_errors"], *second["new_errors"]}
    return {
        **(second if first["trouble"] else first),
        "loopback_gbs": max(first["loopback_gbs"] or 0, second["loopback_gbs"] or 0) or None,
        "first_loopback_gbs": first["loopback_gbs"],
        "first_trouble": None if first["trouble"] and second["trouble"] else first["trouble"] or second["trouble"],
        "wrong_elements": first["wrong_elements"] + second["wrong_elements"],
        "new_errors": {
            name: sum(each["new_errors"].get(name, 0) for each in (first, second)) for name in sorted(names)
        },
        "watched_s": round(first["watched_s"] + second["watched_s"], 1),
    }


def _did_better(elsewhere: NcclPort, own: NcclPort) -> bool:
    """Far GPUs have no GPUDirect, so a sound port can be slower there. Only a clear gain counts."""
    gained = (elsewhere["loopback_gbs"] or 0) > _CLEARLY_BETTER * (own["loopback_gbs"] or 0)
    return over_rdma(elsewhere) and not is_broken(elsewhere) and (is_broken(own) or gained)


def measure_loopbacks(roster: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo]) -> list[NcclPort]:
    """A port that does badly is tried again, alone if it was slow, and then between other GPUs."""
    found: dict[str, NcclPort] = {}

    def slow() -> list[str]:
        return [name for name, port in found.items() if _is_slow(roster, port, list(found.values()))]

    for wave in waves(list(_loops(roster, ports, gpus, 0).values())):
        found |= _run(roster, wave)
    near = _loops(roster, ports, gpus, 0)  # A GPU may have dropped out.
    unfinished = [loop for name, loop in near.items() if name not in found or found[name]["trouble"]]
    for wave in (*waves(unfinished), *([near[name]] for name in slow() if name in near)):
        for name, second in _run(roster, wave).items():
            found[name] = _with_second_try(found[name], second) if name in found else second

    bad = [*slow(), *(name for name, port in found.items() if is_broken(port))]
    far = [loop for name, loop in _loops(roster, ports, gpus, 2).items() if name in bad]
    for wave in waves([loop for loop in far if set(addresses(loop.gpus)) != set(found[loop.port.id]["gpus"])]):
        for name, elsewhere in _run(roster, wave).items():
            found[name]["better_between"] = elsewhere["gpus"] if _did_better(elsewhere, found[name]) else None
    no_gpus = {"tested": False, "skipped": "a loopback needs two sound GPUs"}
    return [found.get(port.id) or cast(NcclPort, {**part_entry(port.id, port.model), **no_gpus}) for port in ports]


def measure_joint_loopback(
    roster: TeamRunner, ports: Sequence[RdmaPort], gpus: Sequence[GpuInfo], site: Mapping[str, str]
) -> tuple[list[NcclGroup], list[NcclPort]]:
    """For EFA, whose plugin cannot be held to one card: a ring of all GPUs through all cards."""
    usable, watch = [gpu for gpu in gpus if gpu in roster.usable], PortWatch(ports)
    results = roster.run([Team(usable, OVER_A_PORT, ONLY_THE_NETWORK)]) if ports and len(usable) > 1 else []
    if not results or results[0].own_problems():
        return [], []
    group, loads = group_entry(EFA_LOOPBACK, roster, results[0], site), watch.result()
    # Each GPU has the cards beside it, also if others were left out.
    shares_gbit = efa_shares_gbit(ports, roster.context.settings.host_root)
    for_a_gpu = sum(shares_gbit.values()) / 8 / len(roster.context.survey.gpus)
    group["medium"], group["line_rate_gbs"] = "efa", round(for_a_gpu, 2)

    def entry(port: RdmaPort) -> NcclPort:
        own = _entry(roster, Loop(port, (usable[0], usable[1])), results[0], loads[port.id])
        of_its_share = own["carried_percent"] and round(own["carried_percent"] * len(ports), 1)
        return {**own, "gpus": group["gpus"], "jointly": True, "loopback_gbs": None, "carried_percent": of_its_share}

    return [group], list(map(entry, ports))
