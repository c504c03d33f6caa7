"""What an NVSwitch's error (SXid) means when its line does not call it fatal.

The numbers are from the tables in NVIDIA's Fabric Manager guide, and from the switch's driver for those that it logs
with no severity.
"""

from __future__ import annotations

from .._core.log_events import XidEvent
from .xid_catalogue import NO_FAULT, SUSPECT, UNFIT, Meaning

_COOLING = "Check the cooling of the GPU board: fans, airflow and coolant flow."
_REPORT = "Read the Fabric Manager's log. If it happens again, reboot the node and report the SXid to the vendor."
_CONTACT = "Check the seating of the GPU board and its links. If it happens again, report the SXid to the vendor."

_ALWAYS_FATAL = {
    *(10003, 12020, 22003, 22011, *range(23001, 23018)),
    *(10006, 10007, 10008, 10009),  # shut down by heat, off the bus, or its firmware did not start
    25010,  # a link failed to train
    *(26001, 26002, 26006, 26007, 26008),  # its service processor did not start, or stopped
    *(28003, 28005),  # its cable modules were shut down by heat
}
# These are fatal for the GPU on that port, unless the line says that they are not.
_FATAL_ON_A_PORT = {
    *(11001, 11009, 11013, 11018, 11019, 11020, 12001, 12002, 12022, 12024, 12025, 12026, 12027, 12030, 12031, 12032),
    *(14017, 15001, 15006, 15009, 15010, 15012, 15013, 19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063, 19064),
    *(19066, 19067, 19069, 19070, 20034, 22012, 24004, 24005, 24006, 24007),
}
_FATAL = Meaning(UNFIT, "a fatal error in", "")
_HARMLESS = Meaning(NO_FAULT, "", "")
_NOTABLE = {
    10004: Meaning(SUSPECT, "heat slowed down", _COOLING),
    11004: Meaning(SUSPECT, "a wrong partition setting in", "Check the Fabric Manager's partitions."),
    20009: Meaning(SUSPECT, "a high error rate on a link of", _CONTACT),
    20012: Meaning(SUSPECT, "a broken connection on a link of", _CONTACT),
    28001: Meaning(SUSPECT, "a hot cable module on", _COOLING),
    **dict.fromkeys((10005, 28002, 28004), _HARMLESS),  # It has cooled down.
}


def switch_meaning(event: XidEvent) -> Meaning:
    """Its words are to be followed by the switch's name."""
    code, has_severity = event["code"] or 0, event["fatal"] is not None
    if event["fatal"] or code in _ALWAYS_FATAL or (code in _FATAL_ON_A_PORT and not has_severity):
        return _FATAL
    # A switch keeps working after a non-fatal error, and logs some of those in normal use.
    return _NOTABLE.get(code, _HARMLESS if has_severity else Meaning(SUSPECT, "an error in", _REPORT))
