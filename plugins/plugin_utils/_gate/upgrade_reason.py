"""Reasons that name the checks, but neither the probes nor their options.

Release 1.1.0 left such reasons in schedulers, as did the example scripts of 1.2.0. A hook's are as short.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.problem import ECC_FAULT, FAULT, HUNG
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.shared_rules import NEW_CORRECTED, NEW_UNCORRECTED
from .._state.opening import minimum_retests
from .reason import Reason

SLURM_PREFIX = "fleetcheck.gpu "  # It marked a reason as the gate's, where the checksum does today.
_OF_A_SCRIPT = re.compile(
    r"(?P<fault>\w+\.[\w.-]+(?: on \S+)?)[: ].* \(fleetcheck-gpu (?:prolog|epilog|health-check)\)"
)
_OF_ANY_LOAD = {check.name for check in (FAULT, ECC_FAULT, HUNG, NEW_CORRECTED, NEW_UNCORRECTED)}


def from_a_script(text: str) -> str | None:
    """In the gate's form. It is not given as a hook's, because the script's line names only its worst fault."""
    found = _OF_A_SCRIPT.fullmatch(text)
    return f"fail: {found['fault'].rstrip(':')}" if found else None


class ImpliedDemand(NamedTuple):
    check: str
    address: str  # empty for the node
    probe: str
    parameters: Json | None


def implied_demands(reason: Reason) -> Iterator[ImpliedDemand]:
    """What a reason with no `must_pass` demands: the least retest of each load that could have found its faults."""
    if reason.status != "fail" and not reason.by_a_hook:
        return
    for check, address in reason.named_faults:
        probe = PROBES.get(check.partition(".")[0])
        if (probe and probe.loads) or check in _OF_ANY_LOAD:
            for name, parameters in minimum_retests([probe] if probe else None):
                yield ImpliedDemand(check, address, name, parameters)
