"""Gives the findings of earlier releases the keys that they did not write."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...module_utils._core.finding import ladder_of_check
from ...module_utils._core.repair import NO_REPAIR, Ladder
from ...module_utils._core.subject import NODE, gpu_subject
from ...module_utils._core.untyped import Json
from ...module_utils._rules.controller_checks import STANDING
from ...module_utils._rules.xid_catalogue import ladder_of_xid, recovery_advice
from ...module_utils._rules.xids import FATAL, WARNING

# An old finding has these facts only in its message.
_XID = re.compile(r"\bXid (\d{1,4}):")
_RECOVERY = re.compile(r"asked for recovery \((.*?)\)|asks for this recovery: (.*)")


def upgrade_findings(findings: Iterable[Json]) -> None:
    """Upgrade the findings in place."""
    for finding in findings:
        if "subject" not in finding:  # In release 1.1.0 a finding was about its `gpu`, or else about the node.
            finding["subject"] = gpu_subject(finding["gpu"]) if finding["gpu"] else NODE
        if "repair" not in finding:
            finding["repair"] = list(_ladder(finding))


def _ladder(finding: Json) -> Ladder:
    check, message = finding["check"], finding["message"]
    if check == STANDING.name:
        check = str(finding["measured"])  # the check whose failure it repeats
    if finding["status"] == "skip" or message.startswith("Drill: "):
        return NO_REPAIR
    if check in (FATAL.name, "gpu.needs_recovery") and (asked := _RECOVERY.search(message)):
        return recovery_advice(asked[1] or asked[2]).repair
    if check in (FATAL.name, WARNING.name) and (xid := _XID.search(message)):
        return ladder_of_xid(int(xid[1]))
    return ladder_of_check(check)
