"""Racks whose GPUs run hotter than like GPUs elsewhere."""

from __future__ import annotations

import bisect
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator

from ...module_utils._core.finding import MissedLimit
from ...module_utils._core.subject import gpu_subject
from ...module_utils._judging.peaks import PEAK_TEMPERATURE
from ...module_utils._judging.rack_checks import HOT_RACK, MAX_EXCESS
from .._runs.run import Host, Run
from .._state.samples import Samples
from .outliers import HostFinding, LimitsOf, Peers

FEWEST_NODES = 3  # With fewer, each node's own cooling is the likelier cause.

_Racks = dict[str, dict[str, float]]  # by rack and host: the median of its GPUs' peaks


def _temperature(host: Host, samples: Samples) -> tuple[tuple[Hashable, ...], float] | None:
    """Under its longest load, after what must be equal for two nodes to be compared."""
    sheets = [
        each for each in samples.sheets if PEAK_TEMPERATURE in each.columns and "from_run" not in each.view.record
    ]
    if not (sheet := max(sheets, key=lambda each: each.view.parameters.get("duration_s") or 0, default=None)):
        return None
    seconds, turn = sheet.view.parameters.get("duration_s"), host.plan["turn"]
    if not seconds and turn and turn["purpose"] == "patrol":  # A short load shows the heat of the job before it.
        return None
    measured = zip(sheet.view.peers, sheet.columns[PEAK_TEMPERATURE])
    if not (own := [(gpu, peak) for gpu, peak in measured if peak is not None and not gpu.get("shared")]):
        return None
    gpu, server = own[0][0], host.info and host.info["product"]
    alike = gpu["name"], server, sheet.view.record["probe"], seconds, gpu.get("power_limit_w")
    return alike, statistics.median(peak for _gpu, peak in own)


def _median_without(everyone: list[float], own: list[float]) -> float:
    """`everyone` is sorted. The higher of two middle values counts, so that one cool rack of three blames no other."""
    others = everyone.copy()
    for value in own:
        del others[bisect.bisect_left(others, value)]
    return others[len(others) // 2]


def _bars(samples: Samples, limit: float) -> list[MissedLimit]:
    """One for each GPU that was hotter than the limit, under any load."""
    columns = ((sheet.ids, sheet.columns.get(PEAK_TEMPERATURE, ())) for sheet in samples.sheets)
    hot = (address for ids, peaks in columns for address, peak in zip(ids, peaks) if peak and peak > limit)
    return [
        MissedLimit(subject=gpu_subject(each), metric=PEAK_TEMPERATURE.key, limit=limit) for each in dict.fromkeys(hot)
    ]


def _hot_nodes(
    racks: _Racks, model: str, measured: dict[str, Samples], limits_of: LimitsOf, peers: Peers
) -> Iterator[HostFinding]:
    everyone = sorted(value for nodes in racks.values() for value in nodes.values())
    for rack, nodes in racks.items():
        if min(len(nodes), len(everyone) - len(nodes)) < FEWEST_NODES:
            continue
        here, elsewhere = statistics.median(nodes.values()), _median_without(everyone, list(nodes.values()))
        limits = {name: elsewhere + limits_of(name, model)[MAX_EXCESS] for name in nodes}
        hot = [name for name, value in nodes.items() if min(here, value) > limits[name]]
        message = f"The GPUs of rack {rack} reach {here:.0f} °C under load, and like GPUs elsewhere {elsewhere:.0f} °C."
        for name in nodes:
            peers[name][f"{HOT_RACK.name} {PEAK_TEMPERATURE.key}"] = len(everyone)
            if name in hot and len(hot) >= FEWEST_NODES:
                limit = round(limits[name], 1)
                finding = HOT_RACK.warn(message, measured=nodes[name], limit=limit)
                yield name, {**finding, "bars": _bars(measured[name], limit)}


def judge_rack_heat(run: Run, measured: dict[str, Samples], limits_of: LimitsOf, peers: Peers) -> Iterator[HostFinding]:
    groups: dict[tuple[Hashable, ...], _Racks] = defaultdict(lambda: defaultdict(dict))
    for name, host in run.hosts.items():
        if (rack := host.plan["rack"]) and (found := _temperature(host, measured[name])):
            groups[found[0]][rack][name] = found[1]
    for (model, *_rest), racks in groups.items():
        yield from _hot_nodes(racks, str(model), measured, limits_of, peers)
