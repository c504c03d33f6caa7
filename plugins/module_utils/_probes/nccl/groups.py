"""Runs the collectives over all GPUs and, if they are not sound, over pairs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from ..._collectives.roster import Roster
from ..._collectives.shapes import COLLECTIVES
from ..._collectives.teams import Team, TeamResult
from ..._core.info import GpuInfo
from ..._core.probe_context import part_entry
from ..._core.subject import link_id
from ..._hardware.nccl.settings import NOT_THE_NETWORK, against_peer_access
from ..._hardware.nvml.nvlinks import SWITCH
from . import nvls
from .culprit import next_pairs, sort_trials
from .metrics import group_bounds
from .record import ALL_GPUS, Checked, NcclGroup, PairTrial, Path

_MOST_ROUNDS = 4


def addresses(gpus: Sequence[GpuInfo]) -> list[str]:
    return [gpu["pci_address"] or "" for gpu in gpus]


def checked(roster: Roster, result: TeamResult) -> Checked:
    return {
        "wrong_elements": result.wrong_elements,
        "self_check": result.self_check,
        "transports": result.transports,
        "trouble": result.trouble,
        "shared": roster.is_shared(result.team.gpus),
    }


def _path(roster: Roster, gpus: Sequence[GpuInfo]) -> Path:
    weakest = roster.weakest_route(gpus)
    return {"gpus": addresses(gpus), "medium": weakest.medium, "line_rate_gbs": weakest.line_rate_gbs}


def _links_with_nvlink(roster: Roster, result: TeamResult) -> dict[str, set[str]]:
    """Each with the transports that NCCL ran over it. A GPU whose twins are on NVSwitches should be too."""
    gpus, links = result.team.gpus, cast("dict[str, set[str]]", {})
    transports: dict[tuple[int, int], set[str]] = {}
    for source, target, transport, _gpu_direct in result.connections:
        transports.setdefault((source, target), set()).add(transport)
    on_switches = {gpu["name"] for gpu in gpus if SWITCH in roster.nvlinks[gpu["pci_address"] or ""]}
    for (source, target), used in sorted(transports.items()):
        should = on_switches >= {gpus[source]["name"], gpus[target]["name"]}
        if source != target and (should or roster.route(gpus[source], gpus[target]).medium != "pcie"):
            links[link_id(*addresses([gpus[source], gpus[target]]))] = used
    return links


def group_entry(
    group_id: str, roster: Roster, result: TeamResult, site: Mapping[str, str], nvls_failure: str | None = None
) -> NcclGroup:
    gpus = result.team.gpus
    links = _links_with_nvlink(roster, result) if group_id == ALL_GPUS else {}
    return cast(
        NcclGroup,
        {
            **part_entry(group_id, gpus[0]["name"]),
            **_path(roster, gpus),
            **checked(roster, result),
            **{f"{collective}_gbs": result.mean(collective, "gbs") for collective in COLLECTIVES},
            **{f"{collective}_us": result.mean(collective, "latency_us") for collective in COLLECTIVES},
            "nccl_version": roster.nccl_version,
            "nvls": any(log.nvls for log in result.logs),
            "nvls_expected": group_id == ALL_GPUS and nvls.is_expected(roster, gpus),
            "nvls_turned_off": nvls.is_turned_off(site),
            "nvls_failure": nvls_failure,
            "over_nvlink": list(links),
            "fell_back": [link for link, transports in links.items() if transports != {"P2P"}],
            "peer_access_settings": against_peer_access(site),
            "size_bytes": result.size_bytes,
            "pairs": [],
        },
    )


def _is_slow(roster: Roster, group: NcclGroup) -> bool:
    for collective in COLLECTIVES:
        bounds = group_bounds(collective, group, roster.context.parameters, roster.context.limits(group["name"]))
        if bounds and cast(float, group.get(f"{collective}_gbs")) < max(bounds["warn"] or 0, bounds["fail"] or 0):
            return True
    return False


def _try_pairs(roster: Roster, model: str | None, settings: Mapping[str, str]) -> list[PairTrial]:
    trials: list[PairTrial] = []
    for _ in range(_MOST_ROUNDS):
        usable = dict(zip(addresses(roster.usable), roster.usable))
        pairs = next_pairs(list(usable), sort_trials(trials, roster.context.parameters, roster.context.limits(model)))
        if not pairs:
            break
        for result in roster.run([Team([usable[gpu] for gpu in pair], COLLECTIVES, settings) for pair in pairs]):
            if not result.own_problems():
                rate = result.mean("all_reduce", "gbs")
                trials.append({**_path(roster, result.team.gpus), **checked(roster, result), "all_reduce_gbs": rate})
    return trials


def measure_all_gpus(roster: Roster, site: Mapping[str, str]) -> NcclGroup | None:
    """A GPU with a problem of its own is left out, and the rest try again. None if fewer than two remain."""
    settings, nvls_failure = NOT_THE_NETWORK, None
    while len(roster.usable) > 1:
        (result,) = roster.run([Team(roster.usable, COLLECTIVES, settings)])
        if result.own_problems():
            continue
        if not nvls_failure and (nvls_failure := nvls.failure_in(result)):
            settings = {**settings, **nvls.WITHOUT_NVLS}
            if result.trouble:  # NCCL stopped for it, and all else is still to be tested.
                continue
        group = group_entry(ALL_GPUS, roster, result, site, nvls_failure)
        is_sound = not (group["trouble"] or group["wrong_elements"] or _is_slow(roster, group))
        if not is_sound and len(group["gpus"]) > 2:
            group["pairs"] = _try_pairs(roster, group["name"], settings)
        return group
    return None
