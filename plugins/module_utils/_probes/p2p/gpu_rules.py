"""What one GPU's own readings mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.finding import Finding
from ..._core.record import entries_of
from ..._core.subject import link_ends
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._judging.pcie_errors import ErrorRules
from . import checks
from .floors import why_not_judged
from .record import GpuView, P2pGpu, P2pLink
from .thresholds import NVLINK_ERRORS_FAIL

_PCIE_ERRORS = ErrorRules(checks.PCIE_ERRORS, checks.PCIE_ERRORS)
_GRAVE = {"failed_recoveries": "failed retraining", "recoveries": "retraining", "integrity_errors": "integrity error"}
_MENDED = {"replays": "replay", "receive_errors": "bad packet", "crc_errors": "CRC error"}


def nvlink_errors(counts: dict[str, int], watched_s: float, limits: Limits) -> Finding | None:
    def seen(name: str, words: dict[str, str]) -> str:
        return f"The GPU's NVLinks had {plural(counts[name], words[name])} in {watched_s:.0f} s."

    if grave := next((name for name in _GRAVE if name in counts), None):
        return checks.NVLINK_ERRORS.fail(seen(grave, _GRAVE), measured=counts[grave], limit=0)
    mended = sorted((name for name in _MENDED if name in counts), key=lambda name: -counts[name])
    if mended and (per_s := round(counts[mended[0]] / max(watched_s, 1), 1)) > limits[NVLINK_ERRORS_FAIL]:
        return checks.NVLINK_ERRORS.fail(seen(mended[0], _MENDED), measured=per_s, limit=limits[NVLINK_ERRORS_FAIL])
    # A sound link has a CRC error now and then.
    if name := next((name for name in mended if name != "crc_errors"), None):
        return checks.NVLINK_ERRORS.warn(seen(name, _MENDED), measured=counts[name], limit=0)
    return None


def judge_gpu(gpu: P2pGpu, view: GpuView, limits: Limits) -> Iterator[Finding | None]:
    address, watched_s = gpu["pci_address"], gpu["watched_s"] or 0
    yield nvlink_errors(gpu["nvlink_errors"] or {}, watched_s, limits)
    for hop in gpu["pcie_hops"] or ():
        yield from _PCIE_ERRORS.judge(hop, address, gpu["pcie_counters"] or {}, watched_s, limits)
    if not gpu["tested"]:
        return
    links = [
        link for link in cast("list[P2pLink]", entries_of(view.record, "link")) if address in link_ends(link["id"])
    ]
    shared = all(link["shared"] for link in links)
    if not links:
        yield checks.NO_PEER.skip("The GPU has peer access to no other.")
    elif why := why_not_judged(shared, view.parameters, view.node["confidential_computing"]):
        yield checks.NOT_JUDGED.skip(f"Its rates are not judged: {why}.")
