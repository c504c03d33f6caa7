"""What each Xid of a GPU and each SXid of an NVSwitch means, and what to do about it.

An Xid's kind follows from the actions that NVIDIA's Xid catalogue gives for it:

- unfit: reset the GPU, restart the machine, check its mechanics or contact support, at once.
- application: ignore the Xid or restart the program, and then look for the fault in the program.
- no fault: ignore the Xid.
- suspect: every other action, and the codes that the catalogue calls unused.

The SXids are from NVIDIA's Fabric Manager guide, and from the switch's driver for those logged with no severity.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from .._core.log_events import XidEvent
from .._core.repair import CONFIGURE, NO_REPAIR, POWER_CYCLE, REBOOT, RESET, SERVICE, Ladder
from .._hardware.kernel_log.xid_lines import CONTAINED, NVLINK_CODES, NVLINK_ERROR, RECOVERY_ACTION

UNFIT, SUSPECT, APPLICATION, NO_FAULT = "unfit", "suspect", "application", "no fault"


class Advice(NamedTuple):
    """What to do about an Xid: in words for the operator, and as a ladder for the playbook `repair`."""

    action: str
    repair: Ladder


class XidMeaning(NamedTuple):
    kind: str  # UNFIT, SUSPECT, APPLICATION or NO_FAULT
    words: str  # what happened, for the finding's message
    advice: Advice

    @property
    def action(self) -> str:
        return self.advice.action

    @property
    def repair(self) -> Ladder:
        return self.advice.repair

    @property
    def advises_a_reset(self) -> bool:
        return "reset" in self.repair


RESET_OR_REBOOT = Advice(
    "Reset the GPU or reboot the node, then retest. If it happens again, the GPU is a candidate for return.", RESET
)
_REBOOT = Advice("Reboot the node, then retest. If it happens again, the GPU is a candidate for return.", REBOOT)
_REBOOT_THE_GUEST = Advice("Reboot the virtual machine, then retest.", REBOOT)
_FIRMWARE = Advice(
    "Reset the GPU or power-cycle the node. If it happens again, update the driver and the GPU's firmware.", RESET
)
_RESEAT = Advice(
    "Reboot or power-cycle the node. If it happens again, reseat the GPU and check cooling and power; then return it.",
    REBOOT,
)
_POWER = Advice("Power the node off and reseat the GPU's power cables.", SERVICE)
_SECURITY = Advice(
    "Undo any recent change to the hardware, and reset the GPU or power-cycle the node. "
    "If it happens again, contact the vendor.",
    RESET,
)
_COLD = Advice(
    "Undo any recent change to the hardware and power-cycle the node. If it happens again, contact the vendor.",
    POWER_CYCLE,
)
# NVIDIA goes from a reset straight to service for a fatal NVLink error. This ladder keeps the reboot, because the peers
# of a GPU that fell off the bus log such errors too.
_NVLINK = Advice(
    "Reset the GPUs or reboot the node. If it happens again, check the GPU or switch at the link's other end, "
    "and reseat the GPU and its NVLink bridge or cable.",
    RESET,
)
_LINK_OFF = Advice(
    "Reset the GPU, then retest. If nobody meant the link to go down, find the software that took it down.", RESET
)
_REMAP = Advice(
    "Reset the GPU before any more work. If nvidia-smi -q shows a remapping failure, it is a candidate for return.",
    RESET,
)
_SPARE = Advice("Reset the GPU or reboot the node, so that the repair takes effect. Then retest.", RESET)
_NO_SPARE = Advice("Retest, and report it to the vendor: the faulty part was not replaced.", SERVICE)
_SRAM = Advice(
    "Reset the GPU. If nvidia-smi -q shows the SRAM error threshold as exceeded, it is a candidate for return.", RESET
)
_IMEX = Advice("End the jobs that share memory across its IMEX domain, restart nvidia-imex, then retest.", CONFIGURE)
_MEMORY = Advice("Reset the GPU and run the memory test. If errors return, the GPU is a candidate for return.", RESET)
WATCH = Advice("Look the code up in NVIDIA's Xid catalogue. If it repeats, reset the GPU and retest.", NO_REPAIR)
_OWN_LOAD = Advice(
    "Check that nothing else used the GPU, and retest. If it repeats, the GPU is a candidate for return.", NO_REPAIR
)
_REPORT = Advice(
    "Restart the job. If it happens again, run the soak level and report the Xid to the vendor.", NO_REPAIR
)
_SOFTWARE = Advice("Retest. If it happens again, update the driver and the GPU's firmware.", NO_REPAIR)
_VENDOR = Advice("Take the GPU out of service, and report the Xid to the vendor.", SERVICE)
_COUNTERS = Advice("Watch the NVLink error counters. If they grow, reseat the GPU or its cable.", NO_REPAIR)
_SMOOTHING = Advice("The GPU still works. If the site relies on power smoothing, report it to the vendor.", NO_REPAIR)
_RESET_WHEN_IDLE = Advice("Reset the GPU when it is idle.", RESET)
_MATCH_DRIVERS = Advice("Install guest and host drivers that suit each other.", CONFIGURE)
_TEST_PCIE = Advice("Run the PCIe probe. If errors grow, reseat the GPU and its riser.", NO_REPAIR)
_NOTHING = Advice("", NO_REPAIR)


def _after(first: str, advice: Advice) -> Advice:
    return Advice(f"{first} {advice.action}", advice.repair)


_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)

_CATALOGUE = {
    **dict.fromkeys(_COPY_ENGINES, XidMeaning(SUSPECT, "an error in a copy engine", _REPORT)),
    **dict.fromkeys(_MEDIA_ENGINES, XidMeaning(SUSPECT, "an error in a video or image engine", _REPORT)),
    8: XidMeaning(SUSPECT, "a program's work timed out on the GPU", _REPORT),
    11: XidMeaning(APPLICATION, "a program sent the GPU a bad command stream", _OWN_LOAD),
    13: XidMeaning(APPLICATION, "a program raised an exception on the GPU", _OWN_LOAD),
    25: XidMeaning(APPLICATION, "a program sent the GPU a bad command stream", _OWN_LOAD),
    31: XidMeaning(APPLICATION, "a program used a bad GPU address", _OWN_LOAD),
    32: XidMeaning(APPLICATION, "a program sent the GPU a bad command stream", _OWN_LOAD),
    37: XidMeaning(APPLICATION, "a program used a method that the firmware lacks", _OWN_LOAD),
    38: XidMeaning(SUSPECT, "a timeout in the GPU's firmware", _REPORT),
    43: XidMeaning(APPLICATION, "a program was stopped after its own fault", _OWN_LOAD),
    44: XidMeaning(SUSPECT, "a fault during a context switch", _REPORT),
    45: XidMeaning(APPLICATION, "work was cleaned up after a kill or another fault", _OWN_LOAD),
    46: XidMeaning(UNFIT, "the GPU stopped processing", RESET_OR_REBOOT),
    48: XidMeaning(UNFIT, "an uncorrectable ECC error", _MEMORY),
    54: XidMeaning(UNFIT, "auxiliary power is not connected", _POWER),
    60: XidMeaning(SUSPECT, "an exception in the GPU's security processor", _SOFTWARE),
    62: XidMeaning(UNFIT, "an internal microcontroller halted", _after("Check cooling.", RESET_OR_REBOOT)),
    63: XidMeaning(SUSPECT, "a memory row or page was marked for replacement", _RESET_WHEN_IDLE),
    64: XidMeaning(UNFIT, "a bad memory row or page could not be replaced", _REMAP),
    66: XidMeaning(SUSPECT, "an illegal access by the driver", _SOFTWARE),
    67: XidMeaning(SUSPECT, "an illegal access by the driver", _SOFTWARE),
    69: XidMeaning(APPLICATION, "a program misused the graphics engine", _OWN_LOAD),
    74: XidMeaning(UNFIT, "an NVLink error", _NVLINK),
    78: XidMeaning(SUSPECT, "a vGPU could not start", _MATCH_DRIVERS),
    79: XidMeaning(UNFIT, "the GPU fell off the bus", _RESEAT),
    80: XidMeaning(APPLICATION, "a program's commands reached the GPU corrupted", _OWN_LOAD),
    92: XidMeaning(SUSPECT, "many single-bit ECC errors", _MEMORY),
    93: XidMeaning(SUSPECT, "the InfoROM was written more often than it is built for", _REPORT),
    94: XidMeaning(SUSPECT, "a memory error that was contained to one program", _MEMORY),
    95: XidMeaning(UNFIT, "a memory error that could not be contained", _MEMORY),
    106: XidMeaning(NO_FAULT, "a test message from the BMC", _NOTHING),
    107: XidMeaning(NO_FAULT, "a test message from the BMC", _NOTHING),
    109: XidMeaning(UNFIT, "a context switch timed out", RESET_OR_REBOOT),
    110: XidMeaning(UNFIT, "a security fault in the hardware", _SECURITY),
    119: XidMeaning(UNFIT, "the GPU's system processor did not answer", _FIRMWARE),
    120: XidMeaning(UNFIT, "an error in the GPU's system processor", _FIRMWARE),
    121: XidMeaning(SUSPECT, "corrected errors on the link to the CPU (C2C)", _RESET_WHEN_IDLE),
    136: XidMeaning(UNFIT, "an NVLink failed to train", _NVLINK),
    137: XidMeaning(APPLICATION, "a program used a bad address on another GPU", _OWN_LOAD),
    140: XidMeaning(UNFIT, "an uncorrectable ECC error that the driver could not handle", _MEMORY),
    141: XidMeaning(SUSPECT, "an error on CUDA's fast path", _REPORT),
    142: XidMeaning(UNFIT, "an error in a video encoder", _VENDOR),
    143: XidMeaning(UNFIT, "the GPU failed to start", RESET_OR_REBOOT),
    151: XidMeaning(UNFIT, "confidential computing could not rotate its keys", _REBOOT_THE_GUEST),
    152: XidMeaning(SUSPECT, "an error in the deep learning accelerator", _REPORT),
    153: XidMeaning(SUSPECT, "an error in the deep learning accelerator", _REPORT),
    155: XidMeaning(UNFIT, "an NVLink was taken down on purpose, or put to sleep", _LINK_OFF),
    156: XidMeaning(UNFIT, "a faulty part of the GPU is to be replaced by a spare", _SPARE),
    157: XidMeaning(SUSPECT, "a faulty part of the GPU could not be replaced by a spare", _NO_SPARE),
    158: XidMeaning(UNFIT, "a fatal timeout in the GPU", RESET_OR_REBOOT),
    159: XidMeaning(UNFIT, "an error on the link to the CPU (C2C), which unified memory depends on", RESET_OR_REBOOT),
    160: XidMeaning(SUSPECT, "a memory channel or cache slice was marked for repair", _SPARE),
    161: XidMeaning(SUSPECT, "a memory channel or cache slice could not be repaired", _NO_SPARE),
    162: XidMeaning(NO_FAULT, "power smoothing is on again", _NOTHING),
    163: XidMeaning(SUSPECT, "power smoothing was turned off", _after("Check cooling.", _SMOOTHING)),
    164: XidMeaning(SUSPECT, "the power smoothing circuit is nearly worn out", _SMOOTHING),
    165: XidMeaning(SUSPECT, "the power smoothing circuit is worn out", _SMOOTHING),
    166: XidMeaning(SUSPECT, "an error on an encrypted NVLink", WATCH),
    167: XidMeaning(UNFIT, "a fatal timeout on the GPU's PCIe link", _RESEAT),
    168: XidMeaning(SUSPECT, "errors in protected memory have cut the GPU's capacity", _MEMORY),
    169: XidMeaning(UNFIT, "the GPU's security processor halted", RESET_OR_REBOOT),
    170: XidMeaning(SUSPECT, "an error on an encrypted NVLink", WATCH),
    171: XidMeaning(UNFIT, "an uncorrectable error in DRAM", _MEMORY),
    172: XidMeaning(UNFIT, "an uncorrectable error in SRAM", _SRAM),
    173: XidMeaning(UNFIT, "the link to the CPU (C2C) failed", _REBOOT),
    174: XidMeaning(APPLICATION, "a program was stopped", _OWN_LOAD),
    175: XidMeaning(UNFIT, "a timeout in the GPU's memory subsystem", RESET_OR_REBOOT),  # logged in place of Xid 119
    176: XidMeaning(SUSPECT, "many corrected PCIe errors", _TEST_PCIE),
    182: XidMeaning(UNFIT, "a reset over PCIe failed", _COLD),
}
_UNLISTED = XidMeaning(SUSPECT, "an event that this check has no rule for", WATCH)
_GARBLED = XidMeaning(
    SUSPECT, "its line is cut short or garbled", Advice("Read the kernel log around that line.", NO_REPAIR)
)

# These fatal Xids leave a symptom until the GPU is reset. Once the symptom is gone, a reset is proven.
STOPS_UNTIL_RESET = (119, 120, 143, 175)  # The GPU cannot run any work.
FLAGGED_UNTIL_RESET = (62, 140, 158, RECOVERY_ACTION)  # NVML reports that the GPU needs a recovery action.
COUNTED_UNTIL_RESET = (48, CONTAINED, 95, 171, 172)  # NVML's count of uncorrectable ECC errors is above zero.


def _bits(*numbers: int) -> int:
    return sum(1 << number for number in numbers)


# An Xid 74 line lists the NVLink's error registers. Each tuple below has one bit mask for each register. On a Hopper
# GPU, any bit that is in none of the masks makes the GPU unfit the first time that it is logged.
_IGNORED = (_bits(0, 23, 30),)
_CORRECTED = (0, 0, 0, 0, _bits(20, 23, 26, 29))
_UNFIT_IF_TWICE = (_bits(27, 29), 0, _bits(16, 17, 18, 19))
_UNFIT_IF_THRICE = (_bits(4, 5), 0, _bits(0, 1, 2, 6), 0, _bits(18, 19, 21, 22, 24, 25, 27, 28))
_HOPPER = re.compile(r"\bG?H[0-9]{2,3}(?![0-9])")


def meaning_of(events: Sequence[XidEvent], index: int, model: str | None) -> XidMeaning:
    """Return the meaning of `events[index]` on a GPU of this model. `events` are all the log's Xids, oldest first."""
    event = events[index]
    if event["code"] is None:
        return _GARBLED
    if event["code"] == RECOVERY_ACTION:
        return _recovery_meaning(event, events[index + 1 :])
    if event["code"] in NVLINK_CODES:
        if event["fatal"]:
            return XidMeaning(UNFIT, "a fatal NVLink error", _NVLINK)
        words = "an NVLink error of unknown severity" if event["fatal"] is None else "a non-fatal NVLink error"
        return XidMeaning(SUSPECT, words, _COUNTERS)
    if event["code"] == NVLINK_ERROR and _HOPPER.search(model or ""):
        return _nvlink_meaning_on_hopper(event, events)
    if event["code"] == CONTAINED and event["fatal"]:
        return XidMeaning(UNFIT, "a contained memory error, after which the driver asks for a reset", _MEMORY)
    return _CATALOGUE.get(event["code"], _UNLISTED)


def ladder_of_xid(code: int) -> Ladder:
    """Return the ladder of an Xid of which only the code is known, taking the Xid to be fatal if it can be."""
    return _NVLINK.repair if code in NVLINK_CODES else _CATALOGUE.get(code, _UNLISTED).repair


def _without_bits(registers: Sequence[int], *masks: Sequence[int]) -> list[int]:
    """Return the registers with the bits of all these masks cleared."""
    return [register & ~sum(bits) for register, *bits in zip_longest(registers, *masks, fillvalue=0)]


def _nvlink_meaning_on_hopper(event: XidEvent, events: Sequence[XidEvent]) -> XidMeaning:
    """Return the meaning of an Xid 74 from its registers' bits, and from how often the GPU logged those bits."""
    registers = event["registers"] or []
    if not any(registers) or any(_without_bits(registers, _IGNORED, _CORRECTED, _UNFIT_IF_TWICE, _UNFIT_IF_THRICE)):
        return _CATALOGUE[NVLINK_ERROR]
    if not any(_without_bits(registers, _IGNORED)):
        return XidMeaning(NO_FAULT, "an NVLink event that needs no action", _NOTHING)
    on_this_gpu = [other for other in events if other["pci_address"] == event["pci_address"]]
    for mask, too_often in ((_UNFIT_IF_TWICE, 2), (_UNFIT_IF_THRICE, 3)):
        with_these_bits = [
            other
            for other in on_this_gpu
            if any(register & bits for register, bits in zip(other["registers"] or [], mask))
        ]
        if event in with_these_bits and sum(other["count"] or 0 for other in with_these_bits) >= too_often:
            return _CATALOGUE[NVLINK_ERROR]
    return XidMeaning(SUSPECT, "an NVLink error that the link can work on after", _COUNTERS)


def _recovery_meaning(event: XidEvent, later: Sequence[XidEvent]) -> XidMeaning:
    """Return the meaning of an Xid 154, by which the driver asks for a recovery action such as a reset.

    `later` holds the Xids that follow it. Another Xid 154 among them may withdraw the request.
    """
    asked = event["recovery_action"]
    if asked is None:
        return XidMeaning(
            SUSPECT,
            "the GPU's recovery action changed",
            Advice("Read the recovery action in nvidia-smi -q.", NO_REPAIR),
        )
    if _all_clear(event):
        return XidMeaning(NO_FAULT, "the GPU needs no recovery", _NOTHING)
    words = f"the driver asked for recovery ({asked})"
    gpu = event["pci_address"]
    if gpu and any(
        _all_clear(other) and (other["pci_address"], other["before_boot"]) == (gpu, event["before_boot"])
        for other in later
    ):
        return XidMeaning(
            SUSPECT,
            f"{words}, and later withdrew that",
            Advice("If it happens again, reset the GPU and retest.", NO_REPAIR),
        )
    return XidMeaning(UNFIT, words, recovery_advice(asked))


def recovery_advice(asked: str) -> Advice:
    """Return the advice for a recovery action that the driver asks for, in an Xid 154 or through NVML."""
    asked = asked.lower()
    if "imex" in asked:
        return _IMEX
    # A GPU reset is a function-level reset, which does not meet a request for a bus reset.
    advice = _REBOOT if "reboot" in asked or "bus" in asked else RESET_OR_REBOOT
    return _after("Let its jobs end.", advice) if "drain" in asked else advice


def _all_clear(event: XidEvent) -> bool:
    """Whether an Xid 154 says that the GPU needs no recovery."""
    return str(event["recovery_action"] or "").lower() == "none"


# The rest of this file is about NVSwitches.
_COOLING = Advice("Check the cooling of the GPU board: fans, airflow and coolant flow.", SERVICE)
_REPORT_SXID = Advice(
    "Read the Fabric Manager's log. If it happens again, reboot the node and report the SXid to the vendor.", NO_REPAIR
)
_CONTACT = Advice(
    "Check the seating of the GPU board and its links. If it happens again, report the SXid to the vendor.", SERVICE
)

_ALWAYS_FATAL = {
    *(10003, 12020, 22003, 22011, *range(23001, 23018)),
    *(10006, 10007, 10008, 10009),  # shut down by heat, off the bus, or its firmware did not start
    25010,  # a link failed to train
    *(26001, 26002, 26006, 26007, 26008),  # the switch's service processor did not start, or stopped
    *(28003, 28005),  # the switch's cable modules were shut down by heat
}
# These SXids are fatal for the GPU that is connected to the switch port, unless the log line says "Non-fatal".
_FATAL_ON_A_PORT = {
    *(11001, 11009, 11013, 11018, 11019, 11020, 12001, 12002, 12022, 12024, 12025, 12026, 12027, 12030, 12031, 12032),
    *(14017, 15001, 15006, 15009, 15010, 15012, 15013, 19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063, 19064),
    *(19066, 19067, 19069, 19070, 20034, 22012, 24004, 24005, 24006, 24007),
}
_FATAL = XidMeaning(UNFIT, "a fatal error in", _NOTHING)
_HARMLESS = XidMeaning(NO_FAULT, "", _NOTHING)
_NOTABLE = {
    10004: XidMeaning(SUSPECT, "heat slowed down", _COOLING),
    11004: XidMeaning(
        SUSPECT, "a wrong partition setting in", Advice("Check the Fabric Manager's partitions.", CONFIGURE)
    ),
    20009: XidMeaning(SUSPECT, "a high error rate on a link of", _CONTACT),
    20012: XidMeaning(SUSPECT, "a broken connection on a link of", _CONTACT),
    28001: XidMeaning(SUSPECT, "a hot cable module on", _COOLING),
    **dict.fromkeys((10005, 28002, 28004), _HARMLESS),  # The switch has cooled down.
}


def switch_meaning(event: XidEvent) -> XidMeaning:
    """Return the meaning of an SXid. Its `words`, such as "a fatal error in", go before the switch's name."""
    code, has_severity = event["code"] or 0, event["fatal"] is not None
    if event["fatal"] or code in _ALWAYS_FATAL or (code in _FATAL_ON_A_PORT and not has_severity):
        return _FATAL
    if code in _NOTABLE:
        return _NOTABLE[code]
    # A switch keeps working after a non-fatal error, and logs some such errors in normal use.
    return _HARMLESS if has_severity else XidMeaning(SUSPECT, "an error in", _REPORT_SXID)
