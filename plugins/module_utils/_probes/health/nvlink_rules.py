"""What a GPU's links' state means. A GPU is compared with the node's others, and with what a bridge carries.

What a GPU's state in the NVLink fabric means.

MERGED: rewrite this docstring.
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
from ..._core.threshold import Limits, Threshold
from ..._core.units import plural
from .record import Fabric, HealthGpu, HealthView, NvLinks, node_of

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


def judge_fabric(gpu: HealthGpu, view: HealthView) -> Iterator[Finding | None]:
    if gpu["fabric"]:
        yield registration(gpu["fabric"])
        yield from health(gpu["fabric"])
    if node_of(view)["fabric_manager_running"] is False and _needs_a_manager(gpu, view):
        yield NO_MANAGER.warn("The GPU is on NVSwitches, and Fabric Manager is not running.")


_CHECK_SWITCHES = (
    "Look for a failed NVSwitch in the fabric manager's log. If this is by design, state expected_nvlinks."
)
_RESEAT_THE_BRIDGES = (
    "Power the node off, and reseat or replace the bridges. If this is by design, state expected_nvlinks."
)
_RESEAT_THE_BOARD = "Reset the GPUs. If the links stay down, reseat them. If this is by design, state expected_nvlinks."
_LINKS_OF_A_BRIDGE: dict[str | None, int] = {"Pascal": 2, "Volta": 2, "Turing": 2, "Ampere": 4, "Hopper": 4}
_LINKS_OF_AN_H200_BRIDGE = 6  # to each of up to three partners
_GPUS_IN_A_MESH = 4
# DCGM's limits. A symbol error is one that error correction missed, so any rate above "none seen" counts.
_MOST_EFFECTIVE_BER, _MOST_SYMBOL_BER = 1e-12, 15e-238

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
    "Reset the GPUs and restart the fabric manager. If the links stay down, reseat the GPU or its bridges.",
    (EXPECTED_NVLINKS,),
)
ERRORS = Check(
    "nvlink.errors",
    "warn: link recoveries, errors past the threshold, or a high bit error rate; fail: a recovery failed",
    "A marginal link stalls or kills jobs that span GPUs.",
    "Reset the GPUs and watch the counters under load. If they grow again, reseat the GPU or its bridges.",
    (MAX_ERRORS,),
)
C2C = Check(
    "c2c.down",
    "warn: a link between the GPU and its Grace CPU is inactive",
    "Copies and shared memory have only the other links' bandwidth.",
    "Power-cycle the node. If the link stays down, the module is a candidate for return.",
)


def _links_up(gpu: HealthGpu) -> int:
    return (gpu["nvlink"]["up"] or 0) if gpu["nvlink"] else 0


def _is_on_a_fabric(gpu: HealthGpu) -> bool:
    return bool((gpu["nvlink"] and gpu["nvlink"]["to_switch"]) or state_of(gpu))


def _peers(gpu: HealthGpu, view: HealthView) -> list[HealthGpu]:
    """Those of its model, itself too. A GPU whose name could not be read is held against all."""
    return [peer for peer in view.peers if peer["tested"] and gpu["name"] in (peer["name"], None)]


def _may_all_be_off(gpu: HealthGpu, view: HealthView) -> bool:
    """A GPU has no link up by design if it is alone, in slices or confidential, or beside a GPU under MIG."""
    return bool(
        (view.node["gpu_count"] or 0) < 2
        or gpu["virtualization"] in ("vgpu", "host_vgpu")
        or view.node["confidential_computing"]
        or any(peer["mig_enabled"] for peer in view.peers)
    )


def _is_cut_off(gpu: HealthGpu, peers: list[HealthGpu], view: HealthView) -> bool:
    """For a GPU with no link up, beside peers that have some: is it more than a card without a bridge?"""
    if _may_all_be_off(gpu, view):
        return False
    # Bridges join an even number of cards, so beside an odd number with links the only one without is their partner.
    linked = sum(bool(_links_up(peer)) for peer in peers)
    all_seen = not view.node["unselected"] and all(peer["tested"] for peer in view.peers)
    return is_sxm(gpu["name"]) or (all_seen and linked % 2 == 1 and linked == len(peers) - 1)


def _none_up_anywhere(gpu: HealthGpu, links: NvLinks, view: HealthView) -> Finding | None:
    if _may_all_be_off(gpu, view):
        return None
    registered = state_of(gpu) == "completed"
    if not (down := len(links["down"])):
        return LINKS.warn("The GPU is on an NVLink fabric, but the driver shows no link.") if registered else None
    message = f"The GPU has none of its {plural(down, 'NVLink')} up."
    # Before Hopper no GPU has a fabric state, and only the switches on the bus show that there is one.
    on_switches = registered or (node_of(view)["nvswitch_count"] and not any(map(_links_up, view.peers)))
    # A guest may have been given GPUs of a board without the links between them.
    on_a_board = is_sxm(gpu["name"]) and gpu["virtualization"] == "none"
    return LINKS.fail(message, measured=0, limit=down) if on_switches or on_a_board else None


def _lacking_on_all(gpu: HealthGpu, links: NvLinks, view: HealthView) -> Finding | None:
    """For a GPU that has some links down, and no peer with more up. A broken link is down at both of its ends."""
    up, down = _links_up(gpu), len(links["down"])
    message = f"The GPU has {plural(up, 'NVLink')} up and {down} down, and none of its peers has more."
    if links["to_switch"]:
        return LINKS.warn(message, measured=up, limit=up + down, action=_CHECK_SWITCHES)
    if _may_all_be_off(gpu, view):
        return None
    if is_sxm(gpu["name"]):
        # A guest's or a half-filled board's links may lead to no GPU. Links to a GPU that is cut off are its finding.
        is_whole = gpu["virtualization"] == "none" and (view.node["gpu_count"] or 0) >= _GPUS_IN_A_MESH
        if is_whole and all(_links_up(peer) == up for peer in view.peers):
            return LINKS.warn(message, measured=up, limit=up + down, action=_RESEAT_THE_BOARD)
        return None
    # A card may have any number of bridges, and a chip more links than its card leads out. But a bridge is whole.
    each = _LINKS_OF_AN_H200_BRIDGE if "H200" in (gpu["name"] or "") else _LINKS_OF_A_BRIDGE.get(gpu["architecture"])
    if not (each and up % each):
        return None
    message = f"The GPU has {plural(up, 'NVLink')} up, and a bridge carries {each}."
    return LINKS.warn(message, measured=up, limit=up + each - up % each, action=_RESEAT_THE_BRIDGES)


def _too_few_links(gpu: HealthGpu, links: NvLinks, view: HealthView, limits: Limits) -> Finding | None:
    up, stated, peers = _links_up(gpu), limits[EXPECTED_NVLINKS], _peers(gpu, view)
    should = max(map(_links_up, peers)) if stated is None else stated
    if stated is None and not should:
        return _none_up_anywhere(gpu, links, view)
    if stated is None and up >= should and links["down"]:
        return _lacking_on_all(gpu, links, view)
    is_certain = stated or any(map(_is_on_a_fabric, peers)) or (not up and _is_cut_off(gpu, peers, view))
    if up >= should or not (is_certain or up):
        return None
    reason = f"{should} are expected" if stated else f"its peers have {should}"
    status: Status = "fail" if is_certain else "warn"
    return LINKS.finding(status, f"The GPU has {plural(up, 'NVLink')} up; {reason}.", measured=up, limit=should)


def links_down(gpu: HealthGpu, links: NvLinks, view: HealthView, limits: Limits) -> Finding | None:
    """Links come up while GPUs register. Until one has, its fabric state is the finding."""
    if gpu["mig_enabled"] or state_of(gpu) in ("not_started", "in_progress"):
        return None
    found = _too_few_links(gpu, links, view, limits)
    if found and any(state_of(peer) == "in_progress" for peer in view.peers):
        return FABRIC_NOT_READY.error(f"{found['message']} The fabric is still coming up.", action=WAIT)
    return found


def link_errors(nvlink: NvLinks, limits: Limits) -> Finding | None:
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
    for rate, most, what in (
        (nvlink["effective_ber"], _MOST_EFFECTIVE_BER, "effective"),
        (nvlink["symbol_ber"], _MOST_SYMBOL_BER, "symbol"),
    ):
        if rate and rate > most:
            return ERRORS.warn(f"An NVLink's {what} bit error rate is {rate:g}.", measured=rate, limit=most)
    return None


def judge_links(gpu: HealthGpu, view: HealthView, limits: Limits) -> Iterator[Finding | None]:
    if gpu["nvlink"]:
        yield links_down(gpu, gpu["nvlink"], view, limits)
        yield link_errors(gpu["nvlink"], limits)
    if down := gpu["c2c_links_down"]:
        yield C2C.warn(f"The GPU has {plural(len(down), 'inactive link')} to its CPU.", measured=len(down), limit=0)


def _counts_up(record: Record) -> list[int | None]:
    """A node says nothing if MIG or a fabric that is coming up may be why links are down, or if it has said so."""
    if any(finding["check"] == LINKS.name and finding["status"] == "fail" for finding in record["findings"]):
        return []
    gpus = cast("list[HealthGpu]", record["gpus"])
    if any(gpu["mig_enabled"] or state_of(gpu) == "in_progress" for gpu in gpus):
        return []
    return [gpu["nvlink"]["up"] if gpu["nvlink"] else None for gpu in gpus if gpu["name"] == record["node"]["model"]]


LINKS_UP: Trait[Record] = Trait("nvlinks_up", "number of NVLinks up", _counts_up, EXPECTED_NVLINKS)
