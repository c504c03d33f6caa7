"""NVLS, by which NVSwitches do a collective's sums: where NCCL should have it, and why it may not.

Runs the collectives over all GPUs and, if they are not sound, over pairs.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import cast

from ..._collectives.definitions import COLLECTIVES
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.info import GPUS_ON_A_BOARD, GUEST_MODES, GpuInfo
from ..._core.probe_context import part_entry
from ..._core.subject import link_id
from ..._hardware.nccl.settings import NOT_THE_NETWORK, against_peer_access
from ..._hardware.nvml.nvlinks import SWITCH
from .metrics import group_bounds
from .pair_search import next_pairs, sort_trials
from .record import ALL_GPUS, NcclGroup, PairTrial, TeamChecks, WeakestRoute

_SETTING = "NCCL_NVLS_ENABLE"
WITHOUT_NVLS = {_SETTING: "0"}
_FIRST_CAPABILITY = 9.0
_FEWEST_GPUS = 3  # Older releases of NCCL never use it between two.


def failure_in(result: TeamResult) -> str | None:
    return next((log.nvls_failure for log in result.logs if log.nvls_failure), None)


def is_turned_off(site: Mapping[str, str]) -> bool:
    return bool(re.fullmatch(r"\s*0+\s*", site.get(_SETTING, "")))


def is_expected(roster: TeamRunner, gpus: Sequence[GpuInfo]) -> bool:
    node = roster.context.survey.info()
    if len(gpus) < _FEWEST_GPUS or roster.weakest_route(gpus).medium != "nvswitch" or node["confidential_computing"]:
        return False
    # The host decides whether a guest with a part of a board gets multicast.
    if gpus[0]["virtualization"] in GUEST_MODES and not gpus[0]["c2c"] and len(node["gpus"]) < GPUS_ON_A_BOARD:
        return False
    return all(
        float(gpu["compute_capability"] or 0) >= _FIRST_CAPABILITY and gpu["virtualization"] != "vgpu" for gpu in gpus
    )


_MOST_ROUNDS = 4


def addresses(gpus: Sequence[GpuInfo]) -> list[str]:
    return [gpu["pci_address"] or "" for gpu in gpus]


def checked(roster: TeamRunner, result: TeamResult) -> TeamChecks:
    return {
        "wrong_elements": result.wrong_elements,
        "self_check": result.self_check,
        "transports": result.transports,
        "trouble": result.trouble,
        "shared": roster.is_shared(result.team.gpus),
    }


def _path(roster: TeamRunner, gpus: Sequence[GpuInfo]) -> WeakestRoute:
    weakest = roster.weakest_route(gpus)
    return {"gpus": addresses(gpus), "medium": weakest.medium, "line_rate_gbs": weakest.line_rate_gbs}


def _links_with_nvlink(roster: TeamRunner, result: TeamResult) -> dict[str, set[str]]:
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
    group_id: str, roster: TeamRunner, result: TeamResult, site: Mapping[str, str], nvls_failure: str | None = None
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
            "nvls_expected": group_id == ALL_GPUS and is_expected(roster, gpus),
            "nvls_turned_off": is_turned_off(site),
            "nvls_failure": nvls_failure,
            "over_nvlink": list(links),
            "fell_back": [link for link, transports in links.items() if transports != {"P2P"}],
            "peer_access_settings": against_peer_access(site),
            "size_bytes": result.size_bytes,
            "pairs": [],
        },
    )


def _is_slow(roster: TeamRunner, group: NcclGroup) -> bool:
    for collective in COLLECTIVES:
        bounds = group_bounds(collective, group, roster.context.parameters, roster.context.limits(group["name"]))
        if bounds and cast(float, group.get(f"{collective}_gbs")) < max(bounds["warn"] or 0, bounds["fail"] or 0):
            return True
    return False


def _try_pairs(roster: TeamRunner, model: str | None, settings: Mapping[str, str]) -> list[PairTrial]:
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


def measure_all_gpus(roster: TeamRunner, site: Mapping[str, str]) -> NcclGroup | None:
    """A GPU with a problem of its own is left out, and the rest try again. None if fewer than two remain."""
    settings, nvls_failure = NOT_THE_NETWORK, None
    while len(roster.usable) > 1:
        (result,) = roster.run([Team(roster.usable, COLLECTIVES, settings)])
        if result.own_problems():
            continue
        if not nvls_failure and (nvls_failure := failure_in(result)):
            settings = {**settings, **WITHOUT_NVLS}
            if result.trouble:  # NCCL stopped for it, and all else is still to be tested.
                continue
        group = group_entry(ALL_GPUS, roster, result, site, nvls_failure)
        is_sound = not (group["trouble"] or group["wrong_elements"] or _is_slow(roster, group))
        if not is_sound and len(group["gpus"]) > 2:
            group["pairs"] = _try_pairs(roster, group["name"], settings)
        return group
    return None
