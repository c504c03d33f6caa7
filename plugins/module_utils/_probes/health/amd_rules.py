"""Rules for an AMD card's error counters, bad pages and xGMI links, and for a board that lacks a card."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.comparison import Trait
from ..._core.finding import Check, Finding, JointFinding
from ..._core.info import GPUS_ON_A_BOARD, GUEST_MODES, all_amd, is_amd
from ..._core.input import parse_integer
from ..._core.record import Record, View, about_entry
from ..._core.repair import NO_REPAIR, REBOOT
from ..._core.subject import Subject, link_id
from ..._core.threshold import Limits, Threshold, limits_for, limits_for_part
from ..._core.units import plural
from ..._hardware.amdgpu.models import BOARD_MODELS
from ..._hardware.amdgpu.ras import MEMORY_BLOCK, PCIE_BLOCK, XGMI_BLOCK, ecc_blocks
from ..._hardware.device import Ras
from ..._rules.shared_rules import COUNT, EXPECTED_GPU_COUNT, REMAP_FAILED, REMAP_PENDING
from .record import HealthGpu, HealthView

EXPECTED_XGMI_LINKS: Threshold[int | None] = Threshold(
    "expected_xgmi_links", parse_integer, None, "xGMI links that each AMD card must have."
)
MAX_XGMI_ERRORS = Threshold("max_xgmi_errors", parse_integer, 100, "Corrected xGMI errors since the driver loaded.")
THRESHOLDS = (EXPECTED_XGMI_LINKS, MAX_XGMI_ERRORS)

DEFERRED = Check(
    "ecc.deferred",
    "warn: since the driver loaded, an AMD card found lost data before any program used it",
    "The driver retires the page. Memory that loses data once may do so again.",
    "Retest with the full memory suite. If the count keeps growing, the GPU is a candidate for return.",
    repair=NO_REPAIR,
)
UNREAD = Check(
    "ecc.unread",
    "warn: an AMD card's error counters or bad pages cannot be read; skip in a guest that is given none",
    "Its errors would go unseen.",
    "Retest, as a reset hides them for a while. If they stay away, load amdgpu without ras_enable=0.",
    repair=NO_REPAIR,
    in_place_of=(
        "ecc.uncorrectable", DEFERRED.name, REMAP_PENDING.name, REMAP_FAILED.name, "memory.worn", "xgmi.errors",
        "pcie.ras",
    ),
)  # fmt: skip
PCIE_ERRORS = Check(
    "pcie.ras",
    "fail: an AMD card's PCIe block has counted an uncorrectable error since the driver loaded",
    "Data to or from the host was lost.",
    "Reboot the node, then retest. If it happens again, reseat the GPU.",
    repair=REBOOT,
)
LINKS = Check(
    "xgmi.down",
    "fail: an AMD card has fewer xGMI links than stated, or than its board gives it; warn: fewer than its peers",
    "Collective operations run at the pace of the weakest GPU.",
    "Power-cycle the node. If the links stay down, reseat the GPU. If this is by design, state expected_xgmi_links.",
    repair=REBOOT,
    thresholds=(EXPECTED_XGMI_LINKS,),
)
_ONE_LINK_ACTION = "Power-cycle the node. If the link stays down, reseat both GPUs, then suspect the board."
_NEWER_DRIVER = "To check them, use an amdgpu that has the file xgmi_num_links."
LINK_ERRORS = Check(
    "xgmi.errors",
    "warn: corrected xGMI errors past the threshold; fail: an uncorrectable one",
    "A marginal link stalls or kills jobs that span GPUs.",
    "Reboot the node and watch the counters under load. If they grow again, reseat the GPU.",
    repair=REBOOT,
    thresholds=(MAX_XGMI_ERRORS,),
)


def uncorrected_blocks(ras: Ras | None) -> str:
    """Return words such as ", in umc and gfx" for the blocks with uncorrectable errors."""
    names = [name for name, errors in ecc_blocks(ras).items() if errors["uncorrected"]] if ras else []
    return f", in {' and '.join(names)}" if names else ""


def _unread_counters(gpu: HealthGpu, ras: Ras) -> Finding | None:
    if ras["unread_blocks"]:
        return UNREAD.warn(f"The error counters of {', '.join(ras['unread_blocks'])} gave no answer.")
    if not ras["blocks"] and gpu["virtualization"] in GUEST_MODES:
        return UNREAD.skip(
            "This guest is given no error counters.", action="Ask the provider to read them on the host."
        )
    if MEMORY_BLOCK not in ras["blocks"]:
        return UNREAD.warn("The driver gives no error counters for the GPU's memory.")
    if ras["pending_pages"] is None and gpu["virtualization"] not in GUEST_MODES:
        return UNREAD.warn("The driver gives no list of bad pages.")
    return None


def judge_ras(gpu: HealthGpu, ras: Ras, limits: Limits) -> Iterator[Finding | None]:
    yield _unread_counters(gpu, ras)
    if count := ras["unretirable_pages"]:
        yield REMAP_FAILED.fail(f"{plural(count, 'bad page')} could not be retired.", measured=count, limit=0)
    if count := ras["pending_pages"]:
        yield REMAP_PENDING.fail(f"The retirement of {plural(count, 'bad page')} is pending.", measured=count, limit=0)
    if count := sum(errors["deferred"] for errors in ras["blocks"].values()):
        yield DEFERRED.warn(f"{plural(count, 'deferred error')} since the driver loaded.", measured=count, limit=0)
    if (pcie := ras["blocks"].get(PCIE_BLOCK)) and (count := pcie["uncorrected"]):
        message = f"{plural(count, 'uncorrectable PCIe error')} since the driver loaded."
        yield PCIE_ERRORS.fail(message, measured=count, limit=0)
    if xgmi := ras["blocks"].get(XGMI_BLOCK):
        if count := xgmi["uncorrected"]:
            message = f"{plural(count, 'uncorrectable xGMI error')} since the driver loaded."
            yield LINK_ERRORS.fail(message, measured=count, limit=0)
        elif (count := xgmi["corrected"]) > (limit := limits[MAX_XGMI_ERRORS]):
            yield LINK_ERRORS.warn(
                f"{count:,} corrected xGMI errors since the driver loaded.", measured=count, limit=limit
            )


def _is_on_a_board(gpu: HealthGpu) -> bool:
    """A guest may be given any of a board's cards, with or without their links."""
    return gpu["name"] in BOARD_MODELS and gpu["virtualization"] == "none"


def _too_few_links(gpu: HealthGpu, view: HealthView, limits: Limits) -> Finding | None:
    stated, others = limits[EXPECTED_XGMI_LINKS], (view.node["gpu_count"] or 0) - 1
    if not gpu["xgmi"]:
        is_expected = gpu["tested"] and is_amd(gpu) and (stated or _is_on_a_board(gpu))
        return LINKS.skip("The driver does not list the xGMI links.", action=_NEWER_DRIVER) if is_expected else None
    links = gpu["xgmi"]["links"]
    counts = [peer["xgmi"]["links"] for peer in view.peers if peer["xgmi"] and peer["name"] == gpu["name"]]
    if stated is not None:
        expected, reason = stated, f"{stated} are expected"
    elif _is_on_a_board(gpu) and not view.node["unselected"]:
        # A card that the driver could not start is reported by itself, and the links to it are not expected.
        expected = others - sum(not peer["tested"] for peer in view.peers)
        reason = f"the board has {plural(expected, 'other GPU')}"
    elif _is_on_a_board(gpu) and links == max(counts) < others:
        message = f"The GPU has {plural(links, 'xGMI link')} of {others}. A GPU that was left out may be the cause."
        return LINKS.skip(message, action="Retest all the node's GPUs together.")
    else:
        expected, reason = max(counts), f"its peers have {max(counts)}"
    # A dead link is missing at both ends. A card that has lost more links explains one lost link of each other card.
    is_explained = links == expected - 1 and min(counts) < links
    if links >= expected or is_explained:
        return None
    message = f"The GPU has {plural(links, 'xGMI link')}; {reason}."
    if stated or _is_on_a_board(gpu):
        return LINKS.fail(message, measured=links, limit=expected)
    # A PCIe card with no link may just have no bridge.
    return LINKS.warn(message, measured=links, limit=expected) if links or gpu["name"] in BOARD_MODELS else None


def dead_links(record: Record) -> Iterator[JointFinding]:
    """Name each card that lacks links. If just two cards lack one each, name the link between them."""
    view: HealthView = View(record, "gpu")
    findings, lacking = [], []
    for gpu in view.peers:
        limits = limits_for_part(record["thresholds"], record["model_thresholds"], None, gpu["name"])
        if finding := _too_few_links(gpu, view, limits):
            findings.append(about_entry("gpu", gpu, finding))
            lacking.append(gpu["xgmi"] and gpu["xgmi"]["links"] + 1 == finding["limit"])
    saw_every_card = not view.node["unselected"] and all(gpu["tested"] for gpu in view.peers)
    if lacking == [True, True] and saw_every_card:
        first, second = sorted(str(finding["gpu"]) for finding in findings)
        message = f"The xGMI link between {first} and {second} is down."
        link: Subject = {"kind": "link", "id": link_id(first, second)}
        findings = [LINKS.finding(findings[0]["status"], message, action=_ONE_LINK_ACTION, subject=link)]
    return map(JointFinding, findings)


def missing_from_the_board(record: Record) -> Iterator[JointFinding]:
    """A card that is off the PCI bus leaves no entry. But its board has a place for it, and its hive may list it."""
    gpus, node = cast("list[HealthGpu]", record["gpus"]), record["node"]
    limits = limits_for(record["thresholds"], record["model_thresholds"], node["model"])
    if not all_amd(gpus) or node.get("reserved") or limits[EXPECTED_GPU_COUNT] is not None:
        return
    count = node["gpu_count"] or 0
    expected = max(
        (gpu["xgmi"]["hive_size"] for gpu in gpus if gpu["xgmi"] and gpu["virtualization"] == "none"), default=0
    )
    if count > GPUS_ON_A_BOARD // 2 and any(map(_is_on_a_board, gpus)):
        expected = GPUS_ON_A_BOARD
    if count < expected:
        message = f"The node has {plural(count, 'GPU')} on its PCI bus; its board has {expected}."
        yield JointFinding(COUNT.fail(message, measured=count, limit=expected))


def _comparable_link_counts(record: Record) -> list[int | None]:
    """Return each card's number of links, for the comparison between nodes, unless a failure explains it already."""
    gpus = cast("list[HealthGpu]", record["gpus"])
    failures = {finding["check"] for finding in record["findings"] if finding["status"] == "fail"}
    if failures & {LINKS.name, COUNT.name} or not all(gpu["tested"] for gpu in gpus):
        return []
    return [gpu["xgmi"]["links"] for gpu in gpus if gpu["xgmi"]]


LINK_COUNT: Trait[Record] = Trait("xgmi_links", "number of xGMI links", _comparable_link_counts, EXPECTED_XGMI_LINKS)
