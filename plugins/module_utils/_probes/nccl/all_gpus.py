"""Runs the collectives over all the node's GPUs and, if they do badly, over pairs of GPUs to find the cause.

It also records whether NCCL uses NVLS (NVLink SHARP), in which the NVSwitches do a collective's sums.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import cast

from ..._collectives.definitions import COLLECTIVES
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.entries import part_entry
from ..._core.info import GPUS_ON_A_BOARD, GUEST_MODES, GpuInfo
from ..._core.subject import link_id
from ..._hardware.device import SWITCH
from ..._hardware.nccl.settings import NOT_THE_NETWORK, settings_that_disable_peer_access
from .metrics import group_floors, highest_floor, is_broken
from .pair_search import grade_pairs, next_pairs
from .record import ALL_GPUS, NcclGroup, PairTrial, TeamChecks, WeakestRoute

_MOST_PAIR_ROUNDS = 4
_NVLS_VARIABLE = "NCCL_NVLS_ENABLE"
_NVLS_FROM_CAPABILITY = 9.0  # Hopper
_NVLS_FEWEST_GPUS = 3  # Older releases of NCCL never use NVLS between two GPUs.


def pci_addresses(gpus: Sequence[GpuInfo]) -> list[str]:
    return [gpu["pci_address"] or "" for gpu in gpus]


def team_checks(runner: TeamRunner, result: TeamResult) -> TeamChecks:
    return {
        "wrong_elements": result.wrong_elements,
        "self_check": result.self_check,
        "transports": result.transports,
        "trouble": result.trouble,
        "shared": runner.any_is_shared(result.team.gpus),
    }


def _weakest_route(runner: TeamRunner, gpus: Sequence[GpuInfo]) -> WeakestRoute:
    weakest = runner.weakest_route(gpus)
    return {"gpus": pci_addresses(gpus), "medium": weakest.medium, "line_rate_gbs": weakest.line_rate_gbs}


def _should_have_nvls(runner: TeamRunner, gpus: Sequence[GpuInfo]) -> bool:
    node = runner.context.survey.info()
    if len(gpus) < _NVLS_FEWEST_GPUS or node["confidential_computing"]:
        return False
    if runner.weakest_route(gpus).medium != "nvswitch":
        return False
    # A virtual machine that has only some of a board's GPUs gets NVLS only if its hypervisor allows NVLink multicast.
    if gpus[0]["virtualization"] in GUEST_MODES and not gpus[0]["c2c"] and len(node["gpus"]) < GPUS_ON_A_BOARD:
        return False
    return all(
        float(gpu["compute_capability"] or 0) >= _NVLS_FROM_CAPABILITY and gpu["virtualization"] != "vgpu"
        for gpu in gpus
    )


def _transports_on_nvlinks(runner: TeamRunner, result: TeamResult) -> dict[str, set[str]]:
    """Return the transports that NCCL used between GPUs that should have NVLinks, keyed by link id.

    A GPU whose NVLinks are all down counts too, if another GPU of its model is on the NVSwitches.
    """
    gpus = result.team.gpus
    by_ranks: dict[tuple[int, int], set[str]] = {}
    for connection in result.connections:
        by_ranks.setdefault((connection.source_rank, connection.target_rank), set()).add(connection.transport)
    models_on_switches = {gpu["name"] for gpu in gpus if SWITCH in runner.nvlinks[gpu["pci_address"] or ""]}
    by_link = {}
    for (source_rank, target_rank), transports in sorted(by_ranks.items()):
        if source_rank == target_rank:
            continue
        source, target = gpus[source_rank], gpus[target_rank]
        if models_on_switches >= {source["name"], target["name"]} or runner.route(source, target).medium != "pcie":
            by_link[link_id(*pci_addresses([source, target]))] = transports
    return by_link


def group_entry(
    group_id: str, runner: TeamRunner, result: TeamResult, site: Mapping[str, str], nvls_failure: str | None = None
) -> NcclGroup:
    """Return the record's entry for one NCCL run over a group of GPUs. `site` holds the site's NCCL variables."""
    gpus = result.team.gpus
    links = _transports_on_nvlinks(runner, result) if group_id == ALL_GPUS else {}
    return cast(
        NcclGroup,
        {
            **part_entry(group_id, gpus[0]["name"]),
            **_weakest_route(runner, gpus),
            **team_checks(runner, result),
            **{f"{collective}_gbs": result.mean(collective, "gbs") for collective in COLLECTIVES},
            **{f"{collective}_us": result.mean(collective, "latency_us") for collective in COLLECTIVES},
            "nccl_version": runner.nccl_version,
            "nvls": any(log.nvls for log in result.logs),
            "nvls_expected": group_id == ALL_GPUS and _should_have_nvls(runner, gpus),
            "nvls_turned_off": bool(re.fullmatch(r"\s*0+\s*", site.get(_NVLS_VARIABLE, ""))),
            "nvls_failure": nvls_failure,
            "over_nvlink": list(links),
            "fell_back": [link for link, transports in links.items() if transports != {"P2P"}],
            "peer_access_settings": settings_that_disable_peer_access(site),
            "size_bytes": result.size_bytes,
            "pairs": [],
        },
    )


def _is_slow(runner: TeamRunner, group: NcclGroup) -> bool:
    for collective in COLLECTIVES:
        bounds = group_floors(collective, group, runner.context.parameters, runner.context.limits(group["name"]))
        if bounds and cast(float, group.get(f"{collective}_gbs")) < highest_floor(bounds):
            return True
    return False


def _try_pairs(runner: TeamRunner, model: str | None, settings: Mapping[str, str]) -> list[PairTrial]:
    trials: list[PairTrial] = []
    for _ in range(_MOST_PAIR_ROUNDS):
        usable = dict(zip(pci_addresses(runner.usable_gpus), runner.usable_gpus))
        pairs = next_pairs(list(usable), grade_pairs(trials, runner.context.parameters, runner.context.limits(model)))
        if not pairs:
            break
        for result in runner.run([Team([usable[gpu] for gpu in pair], COLLECTIVES, settings) for pair in pairs]):
            if not result.gpu_problems():
                route, rate = _weakest_route(runner, result.team.gpus), result.mean("all_reduce", "gbs")
                trials.append({**route, **team_checks(runner, result), "all_reduce_gbs": rate})
    return trials


def measure_all_gpus(runner: TeamRunner, site: Mapping[str, str]) -> NcclGroup | None:
    """Test all GPUs as one group. If a GPU has a problem, try again without it. Return None if under two remain."""
    settings, nvls_failure = NOT_THE_NETWORK, None
    while len(runner.usable_gpus) > 1:
        (result,) = runner.run([Team(runner.usable_gpus, COLLECTIVES, settings)])
        if result.gpu_problems():
            continue
        logged_failures = [log.nvls_failure for log in result.logs if log.nvls_failure]
        if logged_failures and not nvls_failure:
            nvls_failure, settings = logged_failures[0], {**settings, _NVLS_VARIABLE: "0"}
            if result.trouble:  # The NVLS failure stopped NCCL before anything was tested, so try without NVLS.
                continue
        group = group_entry(ALL_GPUS, runner, result, site, nvls_failure)
        if (is_broken(group) or _is_slow(runner, group)) and len(group["gpus"]) > 2:
            group["pairs"] = _try_pairs(runner, group["name"], settings)
        return group
    return None
