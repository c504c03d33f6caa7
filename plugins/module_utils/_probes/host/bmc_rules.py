"""What the BMC says of the fans and the power supplies, and what it has logged. The words are ipmitool's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._core.finding import Check, Finding, Status
from ..._core.units import format_duration
from .record import BmcEvent, BmcSensor, HostNode

_MOST_QUOTED = 5
_STOPPED_FAN = ("lcr", "lnr")  # below the lower critical, and the lower non-recoverable threshold
_NO_READING = "ns"
_FAILED = re.compile(r"Failure detected|Transition to (Critical|Non-recoverable)|Insufficient Resources")
_DEGRADED = re.compile(
    r"Predictive failure|Predictive Failure Asserted|AC lost|AC out-of-range|Config Error|Install Error"
    r"|Redundancy (Lost|Degraded)|Non-Redundant: Sufficient|Transition to (Degraded|Non-critical)"
)
_OF_A_FAN_OR_SUPPLY = ("Fan", "Power Supply", "Power Unit", "Voltage", "Current")
# An entry starts with its sensor's type. These have spoiled data, or stopped the machine.
_UNCORRECTED = {
    "Memory": re.compile(r"Uncorrectable ECC|Parity|Memory Scrub Failed"),
    "Processor": re.compile(r"IERR|Uncorrectable|Transition to Non-recoverable"),  # The last is Dell's machine check.
}
_CRITICAL = {
    "Memory": re.compile(r"Memory Device Disabled|Configuration Error|Critical Overtemperature|logging limit reached"),
    "Processor": re.compile(r"Thermal Trip|FRB\d|Configuration Error|State Asserted"),  # The last is CATERR's.
    "Chip Set": re.compile(r"Thermal Trip"),
    "Critical Interrupt": re.compile(r"PCI [PS]ERR|Bus (Uncorrectable|Fatal|Timeout|Degraded)|Fatal NMI"),
    "Drive Slot": re.compile(r"Drive Fault|Predictive Failure|In (Critical|Failed) Array"),
    "Slot / Connector": re.compile(r"Fault Status"),
    "Power Supply": re.compile(r"Failure detected|AC lost|Redundancy Lost"),
    "Power Unit": re.compile(r"Failure detected|AC lost|Redundancy Lost"),
    "Watchdog": re.compile(r"Hard reset|Power down|Power cycle"),
    "": re.compile(
        r"Lower (Critical|Non-recoverable) going low|Upper (Critical|Non-recoverable) going high"
        r"|Transition to (Critical from less|Non-recoverable)|Run-time critical stop"
    ),
}

FAN = Check(
    "host.fan",
    "fail: the BMC says that a fan has failed or is below its critical speed; warn: it is slow, or has no spare",
    "The other fans may not cool a full load.",
    "Replace the fan.",
    of_heat=True,
    can_pass=True,
)
POWER_SUPPLY = Check(
    "host.power_supply",
    "fail: the BMC says that a power supply has failed; warn: it has no input, is expected to fail, or has no spare",
    "The BMC may cap the GPUs' power, and one more fault stops the node.",
    "Check the supply's cord and feed, and replace the supply if they are sound.",
    can_pass=True,
)
LOG = Check(
    "host.bmc_log",
    "fail: the BMC has logged an uncorrected error of memory or a processor in this boot; "
    "warn: another critical entry within xid_lookback; skip: the log cannot be read, or is full",
    "The BMC also sees what stopped the machine before Linux could log it.",
    "Read `ipmitool sel elist`, and report the part that it names to the vendor. A failure stands until a reboot.",
)
UNREAD = Check(
    "host.bmc_unread",
    "skip: the node has a BMC, which cannot be read",
    "Its fans, power supplies and event log were not checked.",
    "Run as root, with ipmitool installed and the IPMI modules loaded.",
    in_place_of=(FAN.name, POWER_SUPPLY.name, LOG.name),
)
CHECKS = set(UNREAD.in_place_of)


def _status_of(sensor: BmcSensor) -> Status | None:
    """A fan that runs too fast cools well enough. A sensor with no reading is an empty bay."""
    is_a_fan = sensor["type"] == "Fan"
    if _FAILED.search(sensor["reading"]) or (is_a_fan and sensor["status"] in _STOPPED_FAN):
        return "fail"
    if _DEGRADED.search(sensor["reading"]) or (is_a_fan and sensor["status"] == "lnc"):
        return "warn"
    return None


def _of_the_check(check: str, node: HostNode) -> list[BmcSensor]:
    sensors = node["bmc"]["sensors"] if node["bmc"] else []
    return [sensor for sensor in sensors if (sensor["type"] == "Fan") == (check == FAN.name)]


def _signs_of_parts(sensors: list[BmcSensor]) -> tuple[int, int]:
    """How many have a reading, and how many of those say that a supply is in its bay."""
    read = [each["reading"] for each in sensors if each["status"] != _NO_READING]
    return len(read), sum("Presence detected" in reading for reading in read)


def failed_parts_are_back(check: str, now: HostNode, then: HostNode) -> bool:
    """A part that was pulled, or was dead when the BMC started, reads as an empty bay does."""
    has, had = _of_the_check(check, now), _of_the_check(check, then)
    names = {sensor["name"] for sensor in had if _status_of(sensor) == "fail"}
    if names <= {sensor["name"] for sensor in has}:  # New firmware may rename them, and then all are counted.
        has, had = ([sensor for sensor in sensors if sensor["name"] in names] for sensors in (has, had))
    return all(count >= earlier for count, earlier in zip(_signs_of_parts(has), _signs_of_parts(had)))


def _listed(texts: list[str]) -> str:
    more = f"; and {len(texts) - _MOST_QUOTED} more" if len(texts) > _MOST_QUOTED else ""
    return "; ".join(texts[:_MOST_QUOTED]) + more


def unsound_sensors(check: Check, sensors: list[BmcSensor]) -> Finding | None:
    """One finding, as a failed part also shows in the sensor for redundancy."""
    failed = [sensor for sensor in sensors if _status_of(sensor) == "fail"]
    unsound = failed + [sensor for sensor in sensors if _status_of(sensor) == "warn"]
    if not unsound:
        return None
    message = "The BMC reads " + _listed([f"{sensor['name']}: {sensor['reading']}" for sensor in unsound]) + "."
    return check.finding("fail" if failed else "warn", message, measured=len(unsound), limit=0)


def _is_among(patterns: dict[str, re.Pattern[str]], event: BmcEvent) -> bool:
    return any(event["sensor"].startswith(kind) and words.search(event["text"]) for kind, words in patterns.items())


def _is_of_this_boot(event: BmcEvent, uptime_s: float) -> bool:
    return 0 <= event["age_s"] < uptime_s


def _is_critical(event: BmcEvent, uptime_s: float) -> bool:
    # Every power cut and cold start logs these. If one still holds, its sensor says so.
    if event["sensor"].startswith(_OF_A_FAN_OR_SUPPLY) and not _is_of_this_boot(event, uptime_s):
        return False
    return _is_among(_UNCORRECTED, event) or _is_among(_CRITICAL, event)


def _quoted(event: BmcEvent) -> str:
    times = f"{event['count']:,} times, last " if event["count"] > 1 else ""
    when = f"{format_duration(event['age_s'])} ago" if event["age_s"] >= 0 else "before its clock was set back"
    return f"{event['sensor']}: {event['text']} ({times}{when})"


def critical_entries(events: list[BmcEvent], uptime_s: float) -> Finding | None:
    critical = [event for event in reversed(events) if _is_critical(event, uptime_s)]
    if not critical:
        return None
    in_this_boot = [each for each in critical if _is_among(_UNCORRECTED, each) and _is_of_this_boot(each, uptime_s)]
    ordered = in_this_boot + [event for event in critical if event not in in_this_boot]
    message = f"The BMC has logged {_listed(list(map(_quoted, ordered)))}."
    count = sum(event["count"] for event in critical)
    return LOG.finding("fail" if in_this_boot else "warn", message, measured=count, limit=0)


def judge(node: HostNode) -> Iterator[Finding | None]:
    if not (bmc := node["bmc"]):
        return
    fans, supplies = (unsound_sensors(check, _of_the_check(check.name, node)) for check in (FAN, POWER_SUPPLY))
    yield from (fans, supplies)
    # The log tells of the same fans and supplies.
    told: tuple[str, ...] = ()
    if fans:
        told += ("Fan",)
    if supplies:
        told += ("Power Supply", "Power Unit")
    events = [event for event in bmc["events"] if not event["sensor"].startswith(told)]
    yield critical_entries(events, node["uptime_s"] or 0)
    if bmc["unread"]:
        yield UNREAD.skip(f"The BMC was not read. {bmc['unread']}")
    elif bmc["log_unread"]:
        yield LOG.skip(f"The BMC's event log was not read. {bmc['log_unread']}", action="Save the log, and clear it.")
    elif bmc["log_is_full"]:
        yield LOG.skip("The BMC's event log is full, so it may lack new entries.", action="Save it, and clear it.")
