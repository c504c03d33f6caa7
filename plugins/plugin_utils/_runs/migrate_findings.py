"""Gives the findings of earlier releases the keys that they did not write."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...module_utils._core.finding import ladder_of_check
from ...module_utils._core.repair import SERVICE, Ladder, common_ladder
from ...module_utils._core.subject import NODE, gpu_subject
from ...module_utils._core.untyped import Json
from ...module_utils._rules.controller_checks import STANDING
from ...module_utils._rules.xid_catalogue import ladder_of_xid, recovery_advice
from ...module_utils._rules.xids import FATAL, WARNING

# An old finding has these facts only in its message.
_XID = re.compile(r"\bXid (\d{1,4}):")
_RECOVERY = re.compile(r"asked for recovery \((.*?)\)|asks for this recovery: (\w+)")


def migrate_findings(findings: Iterable[Json]) -> None:
    """Migrate the findings in place."""
    for finding in findings:
        if "subject" not in finding:  # In release 1.1.0 a finding was about its `gpu`, or else about the node.
            finding["subject"] = gpu_subject(finding["gpu"]) if finding["gpu"] else NODE
        if "repair" not in finding:
            finding["repair"] = common_ladder(_ladders(finding))


def _ladders(finding: Json) -> list[Ladder]:
    """Return the ladder of each fault that the finding tells of. A fault's finding may join several Xids."""
    check, message = finding["check"], finding["message"]
    if check == STANDING.name:
        check = str(finding["measured"])  # the check whose failure it repeats
    if finding["status"] == "skip" or message.startswith("Drill: "):
        return []
    if check == "uvm.broken" and "did not survive" in message:
        return [SERVICE]
    ladders = []
    if check in (FATAL.name, "gpu.needs_recovery"):
        ladders += [recovery_advice(logged or read).repair for logged, read in _RECOVERY.findall(message)]
    if check in (FATAL.name, WARNING.name):
        ladders += [ladder_of_xid(int(code)) for code in _XID.findall(message)]
    return ladders or [ladder_of_check(check)]
