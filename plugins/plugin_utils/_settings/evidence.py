"""Reads the variables of the playbook `evidence`, which collects a node's logs and bug report."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._core.input import BadInput, parse_boolean, parse_bytes, parse_duration, shown
from ...module_utils._core.units import MIB
from ...module_utils._runner.evidence.request import BugReportMode
from .variables import Variables

_MAX_TIMEOUT_S = 6 * 3600
# The archive from a node comes back inside an Ansible task's result, which the controller copies several times in
# memory. So its size must be limited.
_MAX_SIZE_BYTES = 256 * MIB


class EvidenceSettings(NamedTuple):
    bug_report: BugReportMode
    timeout_s: float
    most_bytes: int
    replace: bool


def _parse_bug_report(given: object) -> BugReportMode:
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
        bug_report=_parse_bug_report(variables.get("gpu_evidence_bug_report", "safe")),
        timeout_s=parse_duration(variables.get(timeout, "10m"), timeout, most=_MAX_TIMEOUT_S),
        most_bytes=parse_bytes(variables.get(size, "50MiB"), size, MIB, _MAX_SIZE_BYTES),
        replace=variables.flag("gpu_evidence_replace", False),
    )
