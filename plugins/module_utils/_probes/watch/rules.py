"""Judges the hardware that a job was seen to run on. Which rank the job waits for is worked out on the controller."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.repair import SERVICE
from ..._core.threshold import Limits
from ..._core.units import format_duration
from ..._rules.ports import port_errors
from .record import GpuView, PortView, WatchedGpu, WatchedPort

LASTING_SHARE = 0.25  # A state counts if it lasts for this share of the watch.
_SLOWDOWN_WORDS = {
    "hardware_thermal": "thermal slowdown",
    "software_thermal": "thermal slowdown",
    "power_brake": "a power brake",
    "hardware_slowdown": "hardware slowdown",
}
# A sound link corrects a few errors, and one that has to train again stalls.
_MANY_ERRORS = 100
_NVLINK_LIMITS = {"failed_recoveries": 1, "recoveries": 1, "replays": _MANY_ERRORS, "crc_errors": _MANY_ERRORS}
_NVLINK_LIMITS |= {"integrity_errors": 1, "receive_errors": _MANY_ERRORS}
_PCIE_LIMITS = {"fatal": 1, "nonfatal": 1, "replays": _MANY_ERRORS, "correctable": _MANY_ERRORS}

_RETEST_THE_LINK = "Once the node is idle, run the standard level. If the errors go on, reseat the GPU."

SLOWDOWN = Check(
    "job.slowdown",
    f"warn: under a user's job, the GPU was in a thermal, power or hardware slowdown for {LASTING_SHARE:.0%} of the "
    "watch or more",
    "Every rank of a job waits for the slowest GPU.",
    "Check the GPU's cooling and power. Once the node is idle, run the standard level.",
    repair=SERVICE,
    of_heat=True,
    cleared_by="stress",
)
NVLINK_ERRORS = Check(
    "job.nvlink_errors",
    f"warn: under a user's job, an NVLink had to recover or lost its integrity, or had {_MANY_ERRORS} corrected errors",
    "A link that resends slows every collective that crosses it.",
    _RETEST_THE_LINK,
    repair=SERVICE,
    cleared_by="p2p",
)
PCIE_ERRORS = Check(
    "job.pcie_errors",
    f"warn: under a user's job, the GPU's PCIe link had an uncorrected error, or {_MANY_ERRORS} corrected ones",
    "A link that resends slows the GPU's copies, and its traffic to other nodes.",
    _RETEST_THE_LINK,
    repair=SERVICE,
    cleared_by="pcie",
)


def slowdown_of(gpu: WatchedGpu) -> tuple[str, float] | None:
    """Return the GPU's slowdown in words, with its share of the watch, or None if it had no lasting one."""
    shares = gpu["clock_events"] or {}
    lasting = (event for event in _SLOWDOWN_WORDS if shares.get(event, 0) >= LASTING_SHARE)
    return next(((_SLOWDOWN_WORDS[event], shares[event]) for event in lasting), None)


def _link_errors(
    check: Check, link: str, grown: dict[str, int] | None, limits: dict[str, int], watched: str
) -> Finding | None:
    for counter, limit in limits.items():
        if (count := (grown or {}).get(counter, 0)) >= limit:
            message = f"The {link} counter {counter} grew by {count:,} in {watched} under a job."
            return check.warn(message, measured=count, limit=limit - 1)
    return None


def judge_gpu(gpu: WatchedGpu, view: GpuView, _limits: Limits) -> Iterator[Finding | None]:
    watched = format_duration(view.parameters["duration_s"])
    if slowdown := slowdown_of(gpu):
        words, share = slowdown
        yield SLOWDOWN.warn(f"Under a job, the GPU was in {words} for {share:.0%} of {watched}.", measured=share)
    yield _link_errors(NVLINK_ERRORS, "NVLink", gpu["nvlink_errors"], _NVLINK_LIMITS, watched)
    yield _link_errors(PCIE_ERRORS, "PCIe", gpu["pcie_errors"], _PCIE_LIMITS, watched)


def judge_port(port: WatchedPort, view: PortView, limits: Limits) -> Iterator[Finding]:
    yield from port_errors(port["new_errors"] or {}, view.parameters["duration_s"], limits, "under a job")
