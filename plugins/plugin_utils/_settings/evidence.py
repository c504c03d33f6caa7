"""The variables of the playbook evidence."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._core.input import BadInput, parse_boolean, parse_bytes, parse_duration, shown
from ...module_utils._core.units import MIB
from ...module_utils._runner.evidence.request import BugReportMode
from .variables import Variables

_LONGEST_S = 6 * 3600
_MOST_BYTES = 256 * MIB  # It travels as a task's result, which the controller holds in memory several times over.


class EvidenceSettings(NamedTuple):
    bug_report: BugReportMode
    timeout_s: float
    most_bytes: int
    replace: bool


def _bug_report(given: object) -> BugReportMode:
    word = str(given).strip().lower()
    if word == "full":
        return "full"
    try:
        return "safe" if word == "safe" or parse_boolean(given, "gpu_evidence_bug_report") else "off"
    except BadInput:
        raise BadInput(f"gpu_evidence_bug_report is {shown(given)}; write safe, full or false.") from None


def read_evidence_settings(variables: Variables) -> EvidenceSettings:
    timeout, size = "gpu_evidence_timeout", "gpu_evidence_max_size"
    return EvidenceSettings(
        bug_report=_bug_report(variables.get("gpu_evidence_bug_report", "safe")),
        timeout_s=parse_duration(variables.get(timeout, "10m"), timeout, most=_LONGEST_S),
        most_bytes=parse_bytes(variables.get(size, "50MiB"), size, MIB, _MOST_BYTES),
        replace=variables.flag("gpu_evidence_replace", False),
    )
