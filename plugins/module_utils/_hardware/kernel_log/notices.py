"""Lines that are no Xids and yet tell of a GPU's trouble: the driver's other words, and the kernel's on PCIe errors."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._core.address import canonical_address, card_of
from ..._core.log_events import CARD_STOPPED, CONFIRM_A_LOST_HEARTBEAT, WRONG_MODULE_KINDS, NoticeEvent, NoticeKind
from ..pci.sysfs import nvidia_gpus
from .lines import is_command, named_gpu

NOTICE_NEEDLES = ("NVRM: ", "AER: ", "PCIe Bus Error", "DPC: containment event")

_OF_THE_DRIVER: dict[str, NoticeKind] = {
    "postRxDetLinkMask failed": "nvlink_discovery",
    "Failed to update Rx Detect Link mask": "nvlink_discovery",
    "NV_ERR_RESET_REQUIRED": "reset_required",
    "The GPU likely needs to be reset": "reset_required",
    "NV_ERR_GPU_IS_LOST": "unreachable",
    "GPU is probably locked": "locked_up",
    "RmInitAdapter failed": "start_failed",
    "because it does not include the required GPU": "needs_proprietary_module",
    "requires use of the NVIDIA open kernel modules": "needs_open_module",
}
_LAST_THE_BOOT = ("oops", "hard_lockup", *CARD_STOPPED, "nic_heartbeat_lost", *CONFIRM_A_LOST_HEARTBEAT)
ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
# Newer kernels say "Uncorrectable" for "Uncorrected". A root port that received an error names where it came from.
_OF_THE_BUS = re.compile(
    rf"(?<!\S)(?:[\w-]{{1,30}} )?(?P<device>{ADDRESS}): "
    r"(?:(?P<stopped>AER: can't recover|AER: [dD]evice recovery failed|DPC: containment event)"
    r"|(?:AER: )?(?:Multiple |PCIe Bus Error: severity=)?Uncorrect(?:ed|able) "
    rf"\((?P<severity>Fatal|Non-Fatal)\)(?: error (?:received:|message received from) (?P<source>{ADDRESS}))?)"
)


class Notice(NamedTuple):
    kind: NoticeKind
    pci_address: str | None
    before_reload: bool = False


class NoticeReport(NamedTuple):
    notice: Notice
    prefix: str  # what the logger put before the kernel's words
    text: str


def notice_report(line: str) -> NoticeReport | None:
    start = line.find("NVRM: ")
    if start >= 0:
        kind = next((kind for words, kind in _OF_THE_DRIVER.items() if words in line), None)
        notice = Notice(kind, named_gpu(line)) if kind else None
    elif match := _OF_THE_BUS.search(line):
        kind = (
            "pcie_unrecovered" if match["stopped"] else "pcie_fatal" if match["severity"] == "Fatal" else "pcie_error"
        )
        start, notice = match.start(), Notice(kind, canonical_address(match["source"] or match["device"]))
    else:
        return None
    return NoticeReport(notice, line[:start], line[start:]) if notice and not is_command(line[:start]) else None


def outlasts_the_lookback(notice: Notice, *, before_boot: bool) -> bool:
    """The driver refuses a GPU once, when it loads. An oops or a card's death is logged once too, and stays so."""
    return notice.kind in WRONG_MODULE_KINDS or (notice.kind in _LAST_THE_BOOT and not before_boot)


def on_the_gpus(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Give a port's PCIe error to each GPU below it, and drop those of devices that are on no GPU's path."""
    of_the_bus = [event for event in events if event["kind"].startswith("pcie_")]
    found = [event for event in events if event not in of_the_bus]
    gpus = nvidia_gpus(host_root) if of_the_bus else []
    paths = {gpu.address: {bridge.address for bridge in gpu.bridges()} for gpu in gpus}
    for event in of_the_bus:
        device = event["pci_address"] or ""
        # A GPU's other functions, such as its audio, share its link.
        hit = [gpu for gpu, ports in paths.items() if device in ports or card_of(device) == card_of(gpu)]
        if not hit and event["message"].startswith("nvidia "):  # It has since left the bus.
            hit = [device]
        found += [{**event, "pci_address": gpu or None, "port": None if gpu == device else device} for gpu in hit]
    return found
