"""Marks the findings that a waiver covers."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._core.finding import Finding, WaiverNote
from ...module_utils._core.info import GpuIdentity
from ...module_utils._judging.history_checks import STANDING
from .._settings.policy import Waiver


def _names(gpus: Sequence[GpuIdentity], address: str | None) -> set[str | None]:
    gpu = next((gpu for gpu in gpus if address and gpu["pci_address"] == address), None)
    return {None, address} | ({str(gpu["index"]), (gpu["uuid"] or "").lower().removeprefix("gpu-")} if gpu else set())


def waived(finding: Finding, waivers: list[Waiver], gpus: Sequence[GpuIdentity], today: str) -> Finding:
    """A waiver holds through its last day, in UTC. None covers an error of this run, because that means untested."""
    is_earlier = "earlier" in finding or "from_run" in finding
    if finding["status"] not in ("fail", "warn") and not (is_earlier and finding["status"] == "error"):
        return finding
    checks = {finding["check"].lower(), finding["earlier"]["check"].lower() if "earlier" in finding else None}
    if is_earlier:  # A merge shows a standing failure as it was found, and a warning stands under its own check.
        checks.add(STANDING.name)
    matching = [
        waiver
        for waiver in waivers
        if waiver["check"] in checks
        and waiver["gpu"] in _names(gpus, finding["gpu"])
        and waiver["part"] in (None, finding["subject"])
    ]
    if not matching:
        return finding
    waiver = max(matching, key=lambda waiver: waiver["expires"] or "9999")
    note: WaiverNote = {"reason": waiver["reason"], "expires": waiver["expires"]}
    if waiver["expires"] and waiver["expires"] < today:
        return {**finding, "expired_waiver": note}
    return {**finding, "waived": note}
