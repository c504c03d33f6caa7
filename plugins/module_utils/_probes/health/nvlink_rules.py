"""Rules for a GPU's NVLinks and for its state in the NVLink fabric.

NVML does not say how many links should be up. Unless the user states that number, a GPU is compared with the node's
other GPUs, and with the number of links in an NVLink bridge.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.approved import is_sxm
from ..._core.comparison import Trait
from ..._core.finding import Check, Finding, Status
from ..._core.info import GPUS_ON_A_BOARD
from ..._core.input import parse_integer
from ..._core.problem import FABRIC_NOT_READY
from ..._core.record import Record
from ..._core.repair import ANY_STEP, NO_REPAIR, POWER_CYCLE, RESET, RESTART_SERVICES, SERVICE
from ..._core.threshold import Limits, Threshold
from ..._core.units import plural
from ..._hardware.device import Fabric, NvLinks
from .record import HealthGpu, HealthView, node_entry

# The rules for the fabric: the network of NVSwitches. A GPU must register with it before CUDA can start.

_WAIT = "Wait a few minutes, and retest. If nothing changes, check that the fabric manager runs, and read its log."

FABRIC = Check(
    "fabric.failed",
    "fail: the GPU's registration with the fabric has not started, or ended in an error",
    "CUDA will not start on this GPU.",
    "Start nvidia-fabricmanager at the driver's version and read its log, then retest.",
    repair=ANY_STEP,
    stops_jobs=True,
    is_transient=True,
    of_the_fabric=True,
)
UNHEALTHY = Check(
    "fabric.unhealthy",
    "fail: the driver reports a bad route, configuration or partition; error while a route recovers; "
    "warn: less bandwidth, or no contact with the fabric manager",
    "A GPU stays registered when its fabric goes bad, and jobs that span GPUs then stall or crash.",
    "Read the fabric manager's log and mend what it names. Then restart it or reset the GPU, and retest.",
    repair=ANY_STEP,
    is_transient=True,
    of_the_fabric=True,
)
NO_MANAGER = Check(
    "fabric.no_manager",
    "warn: the node has NVSwitches, and no Fabric Manager process",
    "The links stay up, but nothing handles the switches' errors, and a GPU that is reset cannot register again.",
    "Read nvidia-fabricmanager's log for why it stopped, start it, and retest.",
    repair=RESTART_SERVICES,
)

# NVML's health mask has two bits for each flag, and 0 means "not supported".
# Each row is (the flag's lowest bit, its bad value, the finding's status, the words for the message).
_HEALTH_FLAGS: tuple[tuple[int, int, Status, str], ...] = (
    (0, 1, "warn", "degraded bandwidth"),
    (2, 1, "error", "route recovery in progress"),
    (4, 1, "fail", "route unhealthy"),
    (6, 1, "fail", "access timeout recovery in progress"),
    (12, 2, "fail", "no partition assigned"),
    (14, 2, "warn", "fabric manager disconnected"),
)
# The codes in bits 8 to 11 of the health mask. Code 1 means that the configuration is correct.
_MISCONFIGURATIONS = {
    2: "wrong system GUID",
    3: "wrong chassis serial number",
    4: "no partition",
    5: "too few NVLinks",
    6: "incompatible GPU firmware",
    7: "invalid location",
    8: "invalid GPU state",
}
_HEALTH_SUMMARIES: dict[int | None, tuple[Status, str]] = {2: ("fail", "unhealthy"), 3: ("warn", "limited capacity")}


def fabric_state(gpu: HealthGpu) -> str | None:
    return gpu["fabric"]["state"] if gpu["fabric"] else None


def _failed_registration(fabric: Fabric) -> Finding | None:
    if fabric["state"] == "not_started":
        return FABRIC.fail("The GPU has not begun to register with the NVLink fabric.")
    if fabric["state"] == "in_progress":
        return FABRIC_NOT_READY.error(
            "The GPU is still registering with the NVLink fabric.", action=_WAIT, repair=NO_REPAIR
        )
    if fabric["status"]:
        return FABRIC.fail(f"Registration with the NVLink fabric ended in NVML error {fabric['status']}.")
    return None


def _fabric_problems(fabric: Fabric) -> Iterator[Finding]:
    """Yield a finding for each problem in NVML's health mask and health summary."""
    mask = fabric["health_mask"] or 0
    problems = [(status, words) for bit, bad, status, words in _HEALTH_FLAGS if mask >> bit & 0b11 == bad]
    if (code := mask >> 8 & 0xF) > 1:
        problems.append(("fail", f"incorrect configuration ({_MISCONFIGURATIONS.get(code, f'code {code}')})"))
    summary = _HEALTH_SUMMARIES.get(fabric["health_summary"])
    # A newer driver may know problems that our tables lack. So also report the driver's overall summary, if it is worse
    # than the problems found above.
    if summary and not any(status in ("fail", "error", summary[0]) for status, _words in problems):
        problems.append(summary)
    for status, words in problems:
        message = f"The driver reports of the NVLink fabric: {words}."
        if status == "error":
            yield UNHEALTHY.error(message, measured=f"{mask:#x}", action=_WAIT, repair=NO_REPAIR)
        else:
            yield UNHEALTHY.finding(status, message, measured=f"{mask:#x}")


def _needs_fabric_manager(gpu: HealthGpu, view: HealthView) -> bool:
    """Return whether the GPU is on NVSwitches that this node's own Fabric Manager must control."""
    if node_entry(view)["nvswitch_count"]:
        return True
    # After Hopper, a board's NVSwitches are not on the PCI bus, so the GPU's fabric state is the only sign of them.
    return (
        bool(fabric_state(gpu))
        # With the line above, this means newer than Hopper: older GPUs have no fabric state.
        and gpu["architecture"] != "Hopper"
        and gpu["virtualization"] == "none"  # A guest's switches are managed by its host.
        and not gpu["c2c"]  # On a Grace system (C2C), any NVSwitches are in the rack, and are managed there.
        and (view.node["gpu_count"] or 0) >= GPUS_ON_A_BOARD
    )


def judge_fabric(gpu: HealthGpu, view: HealthView) -> Iterator[Finding | None]:
    if gpu["fabric"]:
        yield _failed_registration(gpu["fabric"])
        yield from _fabric_problems(gpu["fabric"])
    if node_entry(view)["fabric_manager_running"] is False and _needs_fabric_manager(gpu, view):
        yield NO_MANAGER.warn("The GPU is on NVSwitches, and Fabric Manager is not running.")


# The rules for single NVLinks.

_CHECK_SWITCHES = (
    "Look for a failed NVSwitch in the fabric manager's log. If this is by design, state expected_nvlinks."
)
_RESEAT_THE_BRIDGES = (
    "Power the node off, and reseat or replace the bridges. If this is by design, state expected_nvlinks."
)
_RESEAT_THE_BOARD = "Reset the GPUs. If the links stay down, reseat them. If this is by design, state expected_nvlinks."
_LINKS_OF_A_BRIDGE: dict[str | None, int] = {"Pascal": 2, "Volta": 2, "Turing": 2, "Ampere": 4, "Hopper": 4}
_LINKS_OF_AN_H200_BRIDGE = 6  # to each of up to three other GPUs
_GPUS_IN_A_MESH = 4
# The limits on NVLink bit error rates that NVIDIA's DCGM uses. A symbol error is one that error correction failed to
# fix, so its limit is in effect zero.
_MAX_EFFECTIVE_BER, _MAX_SYMBOL_BER = 1e-12, 15e-238

EXPECTED_NVLINKS: Threshold[int | None] = Threshold(
    "expected_nvlinks", parse_integer, None, "NVLinks that must be up on each GPU."
)
MAX_ERRORS = Threshold(
    "max_nvlink_errors", parse_integer, 100, "NVLink replays, CRC errors or bad packets since the driver loaded."
)
THRESHOLDS = (EXPECTED_NVLINKS, MAX_ERRORS)

LINKS = Check(
    "nvlink.down",
    "fail: fewer links are up than stated or than on a fabric's other GPUs, or none on a fabric or a board; "
    "warn if all on a board lack some, or if a bridged card has fewer than its peers or a part of a bridge",
    "Collective operations run at the pace of the weakest GPU. Unbridged cards and MIG have no links up by design.",
    "Restart the fabric manager, reset the GPUs or reboot. If the links stay down, reseat the GPU or its bridges.",
    repair=ANY_STEP,
    thresholds=(EXPECTED_NVLINKS,),
    of_the_fabric=True,
)
ERRORS = Check(
    "nvlink.errors",
    "warn: link recoveries, errors past the threshold, or a high bit error rate; fail: a recovery failed",
    "A marginal link stalls or kills jobs that span GPUs.",
    "Reset the GPUs and watch the counters under load. If they grow again, reseat the GPU or its bridges.",
    repair=RESET,
    thresholds=(MAX_ERRORS,),
    of_the_fabric=True,
)
C2C = Check(
    "c2c.down",
    "warn: a link between the GPU and its Grace CPU is inactive",
    "Copies and shared memory have only the other links' bandwidth.",
    "Power-cycle the node. If the link stays down, the module is a candidate for return.",
    repair=POWER_CYCLE,
)


def _links_up(gpu: HealthGpu) -> int:
    return (gpu["nvlink"]["up"] or 0) if gpu["nvlink"] else 0


def _is_on_a_fabric(gpu: HealthGpu) -> bool:
    return bool((gpu["nvlink"] and gpu["nvlink"]["to_switch"]) or fabric_state(gpu))


def _same_model_gpus(gpu: HealthGpu, view: HealthView) -> list[HealthGpu]:
    """Return the node's tested GPUs of this GPU's model, itself included. If its model is unknown, return them all."""
    return [peer for peer in view.peers if peer["tested"] and gpu["name"] in (peer["name"], None)]


def _may_have_no_links(gpu: HealthGpu, view: HealthView) -> bool:
    """Return whether all links may be down by design: on a lone GPU, a vGPU, under confidential computing or MIG."""
    return bool(
        (view.node["gpu_count"] or 0) < 2
        or gpu["virtualization"] in ("vgpu", "host_vgpu")
        or view.node["confidential_computing"]
        or any(peer["mig_enabled"] for peer in view.peers)
    )


def _is_cut_off(gpu: HealthGpu, peers: list[HealthGpu], view: HealthView) -> bool:
    """Return whether a GPU with no link up has lost its links, as opposed to being a card without a bridge."""
    if _may_have_no_links(gpu, view):
        return False
    # NVLink bridges join an even number of cards. If an odd number have links and only this card has none, this card
    # has lost its links.
    linked = sum(bool(_links_up(peer)) for peer in peers)
    all_seen = not view.node["unselected"] and all(peer["tested"] for peer in view.peers)
    return is_sxm(gpu["name"]) or (all_seen and linked % 2 == 1 and linked == len(peers) - 1)


def _no_links_on_any_gpu(gpu: HealthGpu, links: NvLinks, view: HealthView) -> Finding | None:
    """Judge a GPU on a node where no GPU of its model has a link up."""
    if _may_have_no_links(gpu, view):
        return None
    registered, down = fabric_state(gpu) == "completed", len(links["down"])
    if not down:
        return LINKS.warn("The GPU is on an NVLink fabric, but the driver shows no link.") if registered else None
    message = f"The GPU has none of its {plural(down, 'NVLink')} up."
    # GPUs before Hopper have no fabric state, so NVSwitches on the PCI bus are the only sign of their fabric.
    on_switches = registered or (node_entry(view)["nvswitch_count"] and not any(map(_links_up, view.peers)))
    # SXM GPUs are wired together on their board. But a guest may have been given the GPUs without their links.
    on_a_board = is_sxm(gpu["name"]) and gpu["virtualization"] == "none"
    return LINKS.fail(message, measured=0, limit=down) if on_switches or on_a_board else None


def _links_per_bridge(gpu: HealthGpu) -> int | None:
    if "H200" in (gpu["name"] or ""):
        return _LINKS_OF_AN_H200_BRIDGE
    return _LINKS_OF_A_BRIDGE.get(gpu["architecture"])


def _links_down_on_every_gpu(gpu: HealthGpu, links: NvLinks, view: HealthView) -> Finding | None:
    """Judge a GPU that has some links down, although no GPU of its model has more links up.

    A broken link is down at both ends, so all GPUs can have lost the same number.
    """
    up, down = _links_up(gpu), len(links["down"])
    message = f"The GPU has {plural(up, 'NVLink')} up and {down} down, and none of its peers has more."
    if links["to_switch"]:
        return LINKS.warn(message, measured=up, limit=up + down, action=_CHECK_SWITCHES, repair=SERVICE)
    if _may_have_no_links(gpu, view):
        return None
    if is_sxm(gpu["name"]):
        # In a guest or on a half-filled board, some links lead to no GPU and are down by design.
        is_full_board = gpu["virtualization"] == "none" and (view.node["gpu_count"] or 0) >= _GPUS_IN_A_MESH
        # If another GPU has fewer links up, the missing links lead to that GPU, and it gets the finding.
        if is_full_board and all(_links_up(peer) == up for peer in view.peers):
            return LINKS.warn(message, measured=up, limit=up + down, action=_RESEAT_THE_BOARD, repair=RESET)
        return None
    # A PCIe card may have unused links by design. But the links that are up must add up to whole bridges.
    per_bridge = _links_per_bridge(gpu)
    if not per_bridge or up % per_bridge == 0:
        return None
    message = f"The GPU has {plural(up, 'NVLink')} up, and a bridge carries {per_bridge}."
    return LINKS.warn(
        message, measured=up, limit=up + per_bridge - up % per_bridge, action=_RESEAT_THE_BRIDGES, repair=SERVICE
    )


def _too_few_links(gpu: HealthGpu, links: NvLinks, view: HealthView, limits: Limits) -> Finding | None:
    """Report fewer links up than expected_nvlinks or, if that is unset, than the node's best GPU of this model."""
    up, stated, peers = _links_up(gpu), limits[EXPECTED_NVLINKS], _same_model_gpus(gpu, view)
    expected = max(map(_links_up, peers)) if stated is None else stated
    if stated is None and not expected:
        return _no_links_on_any_gpu(gpu, links, view)
    if stated is None and up >= expected and links["down"]:
        return _links_down_on_every_gpu(gpu, links, view)
    if up >= expected:
        return None
    reason = f"{expected} are expected" if stated else f"its peers have {expected}"
    message = f"The GPU has {plural(up, 'NVLink')} up; {reason}."
    if stated or any(map(_is_on_a_fabric, peers)) or (not up and _is_cut_off(gpu, peers, view)):
        return LINKS.fail(message, measured=up, limit=expected)
    # A PCIe card with no link up may just have no NVLink bridge, so it gets no finding. A GPU with some links up only
    # gets a warning, as it may have fewer bridges on purpose.
    return LINKS.warn(message, measured=up, limit=expected) if up else None


def _links_down(gpu: HealthGpu, links: NvLinks, view: HealthView, limits: Limits) -> Finding | None:
    """Report missing links. Links are down by design under MIG, and until the GPU has registered with the fabric."""
    if gpu["mig_enabled"] or fabric_state(gpu) in ("not_started", "in_progress"):
        return None
    finding = _too_few_links(gpu, links, view, limits)
    if finding and any(fabric_state(peer) == "in_progress" for peer in view.peers):
        return FABRIC_NOT_READY.error(
            f"{finding['message']} The fabric is still coming up.", action=_WAIT, repair=NO_REPAIR
        )
    return finding


def _link_errors(nvlink: NvLinks, limits: Limits) -> Finding | None:
    if count := nvlink["failed_recoveries"]:
        return ERRORS.fail(f"An NVLink failed to recover {plural(count, 'time')}.", measured=count, limit=0)
    if count := nvlink["recoveries"]:
        return ERRORS.warn(f"An NVLink had to recover {plural(count, 'time')}.", measured=count, limit=0)
    limit = limits[MAX_ERRORS]
    for count, what in (
        (max(nvlink["replays"] or 0, nvlink["crc_errors"] or 0), "replays or CRC errors"),
        (nvlink["integrity_errors"], "integrity errors"),
        (nvlink["receive_errors"], "receive errors"),
    ):
        if count and count > limit:
            return ERRORS.warn(f"{count:,} NVLink {what} since the driver loaded.", measured=count, limit=limit)
    for rate, max_rate, what in (
        (nvlink["effective_ber"], _MAX_EFFECTIVE_BER, "effective"),
        (nvlink["symbol_ber"], _MAX_SYMBOL_BER, "symbol"),
    ):
        if rate and rate > max_rate:
            return ERRORS.warn(f"An NVLink's {what} bit error rate is {rate:g}.", measured=rate, limit=max_rate)
    return None


def judge_links(gpu: HealthGpu, view: HealthView, limits: Limits) -> Iterator[Finding | None]:
    if gpu["nvlink"]:
        yield _links_down(gpu, gpu["nvlink"], view, limits)
        yield _link_errors(gpu["nvlink"], limits)
    if down := gpu["c2c_links_down"]:
        yield C2C.warn(f"The GPU has {plural(len(down), 'inactive link')} to its CPU.", measured=len(down), limit=0)


def _comparable_link_counts(record: Record) -> list[int | None]:
    """Return each GPU's number of links up, for the comparison between nodes.

    Return an empty list if the node already fails for its links, or if MIG or a fabric that is still starting may be
    keeping links down.
    """
    if any(finding["check"] == LINKS.name and finding["status"] == "fail" for finding in record["findings"]):
        return []
    gpus = cast("list[HealthGpu]", record["gpus"])
    if any(gpu["mig_enabled"] or fabric_state(gpu) == "in_progress" for gpu in gpus):
        return []
    return [gpu["nvlink"]["up"] if gpu["nvlink"] else None for gpu in gpus if gpu["name"] == record["node"]["model"]]


LINKS_UP: Trait[Record] = Trait("nvlinks_up", "number of NVLinks up", _comparable_link_counts, EXPECTED_NVLINKS)
