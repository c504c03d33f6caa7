"""Reads the drain reasons that name the failed checks, but have no "must pass" part with the probes and their options.

Our Slurm hooks write such reasons. So do release 1.1.0 and the example scripts of 1.2.0, whose drains may outlast an
upgrade.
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

SLURM_PREFIX = "fleetcheck.gpu "  # In release 1.1.0, this prefix marked a Slurm reason as the gate's.
_SCRIPT_REASON = re.compile(
    r"(?P<fault>\w+\.[\w.-]+(?: on \S+)?)[: ].* \(fleetcheck-gpu (?:prolog|epilog|health-check)\)"
)
_CHECKS_OF_ANY_LOAD = {check.name for check in (FAULT, ECC_FAULT, HUNG, NEW_CORRECTED, NEW_UNCORRECTED)}


def from_a_script(text: str) -> str | None:
    """Convert a drain reason from an example prolog, epilog or health-check script to the gate's form, or else None.

    The result starts with "fail", so that our health check never resumes the node by itself. A script's reason names
    only one fault, and the node may have more.
    """
    found = _SCRIPT_REASON.fullmatch(text)
    return f"fail: {found['fault'].rstrip(':')}" if found else None


class ImpliedDemand(NamedTuple):
    check: str
    address: str  # the GPU's PCI address; empty for a fault of the whole node
    probe: str
    parameters: Json | None


def implied_demands(reason: Reason) -> Iterator[ImpliedDemand]:
    """For a reason with no "must pass" part, yield the lightest load tests that count as a retest of its faults."""
    if reason.status != "fail" and not reason.by_a_hook:
        return
    for check, address in reason.named_faults:
        probe = PROBES.get(check.partition(".")[0])
        if (probe and probe.loads) or check in _CHECKS_OF_ANY_LOAD:
            for name, parameters in minimum_retests([probe] if probe else None):
                yield ImpliedDemand(check, address, name, parameters)
