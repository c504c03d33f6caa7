"""What a GPU's state in the NVLink fabric means."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding, Status
from ..._core.info import GPUS_ON_A_BOARD
from ..._core.problem import FABRIC_NOT_READY
from .record import Fabric, HealthGpu, HealthView, node_of

WAIT = "Wait a few minutes, and retest. If nothing changes, check that the fabric manager runs, and read its log."

FABRIC = Check(
    "fabric.failed",
    "fail: the GPU's registration with the fabric has not started, or ended in an error",
    "CUDA will not start on this GPU.",
    "Start nvidia-fabricmanager at the driver's version and read its log, then retest.",
    stops_jobs=True,
    can_pass=True,
)
UNHEALTHY = Check(
    "fabric.unhealthy",
    "fail: the driver reports a bad route, configuration or partition; error while a route recovers; "
    "warn: less bandwidth, or no contact with the fabric manager",
    "A GPU stays registered when its fabric goes bad, and jobs that span GPUs then stall or crash.",
    "Read the fabric manager's log and mend what it names. Then reset the GPU and retest.",
    can_pass=True,
)
NO_MANAGER = Check(
    "fabric.no_manager",
    "warn: the node has NVSwitches, and no Fabric Manager process",
    "The links stay up, but nothing handles the switches' errors, and a GPU that is reset cannot register again.",
    "Read nvidia-fabricmanager's log for why it stopped, start it, and retest.",
)

# The two-bit fields of the health mask: the lowest bit, the bad value, and what that means. 0 is "not supported".
_FLAGS: tuple[tuple[int, int, Status, str], ...] = (
    (0, 1, "warn", "degraded bandwidth"),
    (2, 1, "error", "route recovery in progress"),
    (4, 1, "fail", "route unhealthy"),
    (6, 1, "fail", "access timeout recovery in progress"),
    (12, 2, "fail", "no partition assigned"),
    (14, 2, "warn", "fabric manager disconnected"),
)
# Bits 8 to 11. 1 is a correct configuration.
_MISCONFIGURATIONS = {
    2: "wrong system GUID",
    3: "wrong chassis serial number",
    4: "no partition",
    5: "too few NVLinks",
    6: "incompatible GPU firmware",
    7: "invalid location",
    8: "invalid GPU state",
}
_SUMMARIES: dict[int | None, tuple[Status, str]] = {2: ("fail", "unhealthy"), 3: ("warn", "limited capacity")}


def state_of(gpu: HealthGpu) -> str | None:
    return gpu["fabric"]["state"] if gpu["fabric"] else None


def registration(fabric: Fabric) -> Finding | None:
    if fabric["state"] == "not_started":
        return FABRIC.fail("The GPU has not begun to register with the NVLink fabric.")
    if fabric["state"] == "in_progress":
        return FABRIC_NOT_READY.error("The GPU is still registering with the NVLink fabric.", action=WAIT)
    if fabric["status"]:
        return FABRIC.fail(f"Registration with the NVLink fabric ended in NVML error {fabric['status']}.")
    return None


def health(fabric: Fabric) -> Iterator[Finding]:
    mask = fabric["health_mask"] or 0
    faults = [(status, what) for bit, bad, status, what in _FLAGS if mask >> bit & 0b11 == bad]
    if (code := mask >> 8 & 0xF) > 1:
        faults.append(("fail", f"incorrect configuration ({_MISCONFIGURATIONS.get(code, f'code {code}')})"))
    summary = _SUMMARIES.get(fabric["health_summary"])
    # The summary counts where it knows of something worse than the fields above, as a newer driver's may.
    if summary and not {status for status, _ in faults} & {"fail", "error", summary[0]}:
        faults.append(summary)
    for status, what in faults:
        message = f"The driver reports of the NVLink fabric: {what}."
        yield UNHEALTHY.finding(status, message, measured=f"{mask:#x}", action=WAIT if status == "error" else None)


def _needs_a_manager(gpu: HealthGpu, view: HealthView) -> bool:
    """After Hopper a board keeps its switches off the bus. A tray is run from its rack, a guest from its host."""
    is_a_later_board = (
        gpu["architecture"] != "Hopper"  # Earlier GPUs have no fabric state.
        and gpu["virtualization"] == "none"
        and not gpu["c2c"]
        and (view.node["gpu_count"] or 0) >= GPUS_ON_A_BOARD
    )
    return bool(node_of(view)["nvswitch_count"] or (is_a_later_board and state_of(gpu)))


def judge(gpu: HealthGpu, view: HealthView) -> Iterator[Finding | None]:
    if gpu["fabric"]:
        yield registration(gpu["fabric"])
        yield from health(gpu["fabric"])
    if node_of(view)["fabric_manager_running"] is False and _needs_a_manager(gpu, view):
        yield NO_MANAGER.warn("The GPU is on NVSwitches, and Fabric Manager is not running.")
