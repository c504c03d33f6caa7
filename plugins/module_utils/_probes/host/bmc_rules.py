"""Judges the BMC's fans, power supplies and event log. The patterns match the words that ipmitool prints."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._core.finding import Check, Finding, Status
from ..._core.repair import NO_REPAIR, SERVICE
from ..._core.units import format_duration
from .record import BmcEvent, BmcSensor, HostNode

_MAX_QUOTED = 5
_STOPPED_FAN = ("lcr", "lnr")  # ipmitool's statuses "lower critical" and "lower non-recoverable"
_NO_READING = "ns"
_FAILED = re.compile(r"Failure detected|Transition to (Critical|Non-recoverable)|Insufficient Resources")
_DEGRADED = re.compile(
    r"Predictive failure|Predictive Failure Asserted|AC lost|AC out-of-range|Config Error|Install Error"
    r"|Redundancy (Lost|Degraded)|Non-Redundant: Sufficient|Transition to (Degraded|Non-critical)"
)
_FAN_AND_POWER_SENSORS = ("Fan", "Power Supply", "Power Unit", "Voltage", "Current")
# Patterns of the BMC log's entries for uncorrected errors, keyed by sensor type. Such an error has corrupted data or
# stopped the machine.
_UNCORRECTED = {
    "Memory": re.compile(r"Uncorrectable ECC|Parity|Memory Scrub Failed"),
    # Dell logs a machine check as "Transition to Non-recoverable".
    "Processor": re.compile(r"IERR|Uncorrectable|Transition to Non-recoverable"),
}
_CRITICAL = {
    "Memory": re.compile(r"Memory Device Disabled|Configuration Error|Critical Overtemperature|logging limit reached"),
    # "State Asserted" comes from the sensor for catastrophic errors (CATERR).
    "Processor": re.compile(r"Thermal Trip|FRB\d|Configuration Error|State Asserted"),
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
    repair=SERVICE,
    of_heat=True,
    is_transient=True,
)
POWER_SUPPLY = Check(
    "host.power_supply",
    "fail: the BMC says that a power supply has failed; warn: it has no input, is expected to fail, or has no spare",
    "The BMC may cap the GPUs' power, and one more fault stops the node.",
    "Check the supply's cord and feed, and replace the supply if they are sound.",
    repair=SERVICE,
    is_transient=True,
)
LOG = Check(
    "host.bmc_log",
    "fail: the BMC has logged an uncorrected error of memory or a processor in this boot; "
    "warn: another critical entry within xid_lookback; skip: the log cannot be read, or is full",
    "The BMC also sees what stopped the machine before Linux could log it.",
    "Read `ipmitool sel elist`, and report the part that it names to the vendor. A failure stands until a reboot.",
    repair=SERVICE,
)
UNREAD = Check(
    "host.bmc_unread",
    "skip: the node has a BMC, which cannot be read",
    "Its fans, power supplies and event log were not checked.",
    "Run as root, with ipmitool installed and the IPMI modules loaded.",
    repair=NO_REPAIR,
    in_place_of=(FAN.name, POWER_SUPPLY.name, LOG.name),
)
CHECKS = set(UNREAD.in_place_of)


def _status_of(sensor: BmcSensor) -> Status | None:
    """Return "fail" or "warn" for a faulty sensor. A fan that is too fast is not faulty, and nor is an empty bay."""
    is_a_fan = sensor["type"] == "Fan"
    if _FAILED.search(sensor["reading"]) or (is_a_fan and sensor["status"] in _STOPPED_FAN):
        return "fail"
    if _DEGRADED.search(sensor["reading"]) or (is_a_fan and sensor["status"] == "lnc"):
        return "warn"
    return None


def _sensors_for(check: str, node: HostNode) -> list[BmcSensor]:
    """Return the fans' sensors for the check host.fan, and all other sensors for host.power_supply."""
    sensors = node["bmc"]["sensors"] if node["bmc"] else []
    return [sensor for sensor in sensors if (sensor["type"] == "Fan") == (check == FAN.name)]


def _count_present(sensors: list[BmcSensor]) -> tuple[int, int]:
    """Return how many sensors have a reading, and how many of the readings say that a supply is in its bay."""
    readings = [sensor["reading"] for sensor in sensors if sensor["status"] != _NO_READING]
    return len(readings), sum("Presence detected" in reading for reading in readings)


def failed_parts_are_back(check: str, now: HostNode, then: HostNode) -> bool:
    """Whether the fans or supplies that failed in `then` are still present in `now`.

    A part that was pulled, or was dead when the BMC started, reads as an empty bay. That must not count as a repair.
    """
    sensors_now, sensors_then = _sensors_for(check, now), _sensors_for(check, then)
    failed_names = {sensor["name"] for sensor in sensors_then if _status_of(sensor) == "fail"}
    # Count only the failed sensors. If new firmware has renamed them, count all sensors instead.
    if failed_names <= {sensor["name"] for sensor in sensors_now}:
        sensors_now = [sensor for sensor in sensors_now if sensor["name"] in failed_names]
        sensors_then = [sensor for sensor in sensors_then if sensor["name"] in failed_names]
    return all(count >= earlier for count, earlier in zip(_count_present(sensors_now), _count_present(sensors_then)))


def _listed(texts: list[str]) -> str:
    more = f"; and {len(texts) - _MAX_QUOTED} more" if len(texts) > _MAX_QUOTED else ""
    return "; ".join(texts[:_MAX_QUOTED]) + more


def unsound_sensors(check: Check, sensors: list[BmcSensor]) -> Finding | None:
    """Return one finding for all faulty sensors, as one failed part can trip both its own and a redundancy sensor."""
    failed = [sensor for sensor in sensors if _status_of(sensor) == "fail"]
    unsound = failed + [sensor for sensor in sensors if _status_of(sensor) == "warn"]
    if not unsound:
        return None
    message = "The BMC reads " + _listed([f"{sensor['name']}: {sensor['reading']}" for sensor in unsound]) + "."
    return check.finding("fail" if failed else "warn", message, measured=len(unsound), limit=0)


def _matches(patterns: dict[str, re.Pattern[str]], event: BmcEvent) -> bool:
    return any(event["sensor"].startswith(kind) and words.search(event["text"]) for kind, words in patterns.items())


def _is_of_this_boot(event: BmcEvent, uptime_s: float) -> bool:
    return 0 <= event["age_s"] < uptime_s


def _is_critical(event: BmcEvent, uptime_s: float) -> bool:
    # Every power cut and cold start logs fan and power entries. If such a fault still holds, its sensor shows it.
    if event["sensor"].startswith(_FAN_AND_POWER_SENSORS) and not _is_of_this_boot(event, uptime_s):
        return False
    return _matches(_UNCORRECTED, event) or _matches(_CRITICAL, event)


def _quoted(event: BmcEvent) -> str:
    times = f"{event['count']:,} times, last " if event["count"] > 1 else ""
    when = f"{format_duration(event['age_s'])} ago" if event["age_s"] >= 0 else "before its clock was set back"
    return f"{event['sensor']}: {event['text']} ({times}{when})"


def critical_entries(events: list[BmcEvent], uptime_s: float) -> Finding | None:
    """Fail an uncorrected error that the BMC logged in this boot, and warn of its other critical entries."""
    critical = [event for event in reversed(events) if _is_critical(event, uptime_s)]
    if not critical:
        return None
    failing = [event for event in critical if _matches(_UNCORRECTED, event) and _is_of_this_boot(event, uptime_s)]
    ordered = failing + [event for event in critical if event not in failing]
    message = f"The BMC has logged {_listed(list(map(_quoted, ordered)))}."
    count = sum(event["count"] for event in critical)
    return LOG.finding("fail" if failing else "warn", message, measured=count, limit=0)


def judge(node: HostNode) -> Iterator[Finding | None]:
    if not (bmc := node["bmc"]):
        return
    fans, supplies = (unsound_sensors(check, _sensors_for(check.name, node)) for check in (FAN, POWER_SUPPLY))
    yield from (fans, supplies)
    # Leave out the log's entries about fans or supplies that already have a finding from their sensors.
    reported: tuple[str, ...] = ()
    if fans:
        reported += ("Fan",)
    if supplies:
        reported += ("Power Supply", "Power Unit")
    events = [event for event in bmc["events"] if not event["sensor"].startswith(reported)]
    yield critical_entries(events, node["uptime_s"] or 0)
    if bmc["unread"]:
        yield UNREAD.skip(f"The BMC was not read. {bmc['unread']}")
    elif bmc["log_unread"]:
        yield LOG.skip(f"The BMC's event log was not read. {bmc['log_unread']}", action="Save the log, and clear it.")
    elif bmc["log_is_full"]:
        yield LOG.skip("The BMC's event log is full, so it may lack new entries.", action="Save it, and clear it.")
