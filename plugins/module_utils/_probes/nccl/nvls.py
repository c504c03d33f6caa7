"""NVLS, by which NVSwitches do a collective's sums: where NCCL should have it, and why it may not."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..._collectives.roster import Roster
from ..._collectives.teams import TeamResult
from ..._core.info import GPUS_ON_A_BOARD, GUEST_MODES, GpuInfo

_SETTING = "NCCL_NVLS_ENABLE"
WITHOUT_NVLS = {_SETTING: "0"}
_FIRST_CAPABILITY = 9.0
_FEWEST_GPUS = 3  # Older releases of NCCL never use it between two.


def failure_in(result: TeamResult) -> str | None:
    return next((log.nvls_failure for log in result.logs if log.nvls_failure), None)


def is_turned_off(site: Mapping[str, str]) -> bool:
    return bool(re.fullmatch(r"\s*0+\s*", site.get(_SETTING, "")))


def is_expected(roster: Roster, gpus: Sequence[GpuInfo]) -> bool:
    node = roster.context.survey.info()
    if len(gpus) < _FEWEST_GPUS or roster.weakest_route(gpus).medium != "nvswitch" or node["confidential_computing"]:
        return False
    # The host decides whether a guest with a part of a board gets multicast.
    if gpus[0]["virtualization"] in GUEST_MODES and not gpus[0]["c2c"] and len(node["gpus"]) < GPUS_ON_A_BOARD:
        return False
    return all(
        float(gpu["compute_capability"] or 0) >= _FIRST_CAPABILITY and gpu["virtualization"] != "vgpu" for gpu in gpus
    )
