"""Rules for every probe that uses network ports: which ports to ignore, and what growing error counters mean."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from .._core.finding import Check, Finding, Status
from .._core.input import BadInput, parse_integer, parse_list, parse_number, shown
from .._core.repair import SERVICE
from .._core.threshold import Limits, Threshold
from .._core.units import format_duration, plural
from .._hardware.rdma.cards import devices_of
from .._hardware.rdma.ports import RdmaPort, device_of_port

HOUR_S, DAY_S = 3600, 86400
_DROPS = ("link_downed", "carrier_down_count")
_BIT_ERRORS = ("symbol_error", "port_rcv_errors", "rx_crc_errors")
_LINK_FAULTS = ("local_link_integrity_errors", "excessive_buffer_overrun_errors")
_RECOVERIES = ("link_error_recovery",)
# Congestion or a faulty peer also raises the timeout counters, so they never fail a port.
_TIMEOUTS = ("local_ack_timeout_err", "retrans_timeout_events", "unresponsive_remote_events")
_MAX_TIMEOUTS = 100


def _parse_port_patterns(value: object, name: str) -> list[str]:
    patterns = parse_list(value)
    for pattern in patterns:
        if not re.fullmatch(r"[\w.*?-]{1,64}(/[0-9*?]{1,3})?", pattern):
            raise BadInput(
                f"{name} has {shown(pattern)}; write a port or a device, such as mlx5_3/1, mlx5_3 or mlx5_*."
            )
    return patterns


def _parse_rate_gbit(value: object, name: str) -> float:
    text = str(value).strip()
    if text.endswith(("GB/s", "GBps")):
        raise BadInput(f"{name} is {shown(value)}, which is gigabytes. Give gigabits a second, such as 400.")
    units = ("gb/sec", "gbit/s", "gb/s", "gbps", "gbit", "gb", "g")
    unit = next((unit for unit in units if text.lower().endswith(unit)), "")
    return parse_number(text[: len(text) - len(unit)], name, most=100_000)


EXPECTED_RATE: Threshold[float | None] = Threshold(
    "expected_port_rate_gbit", _parse_rate_gbit, None, "The rate in Gb/s that each port for jobs must reach."
)
IGNORE_PORTS: Threshold[list[str] | None] = Threshold(
    "ignore_ports", _parse_port_patterns, None, "Ports or devices that are not judged, such as mlx5_3/1 or mlx5_bond_*."
)
MAX_BIT_ERRORS = Threshold(
    "max_port_errors_per_hour", parse_integer, 120, "Symbol, receive or CRC errors that a port may count in an hour."
)
MAX_DROPS = Threshold("max_port_flaps_per_day", parse_integer, 4, "Times that a link may go down in a day.")

ERRORS = Check(
    "port.errors",
    "fail: under load a link went down, lost its integrity or counted an hour's errors; warn: fewer, or timeouts",
    "A marginal cable makes the fabric resend, and a link that drops ends every job on it.",
    "Clean and reseat the cable at both ends, and retest. If it repeats, replace the cable or its transceivers.",
    repair=SERVICE,
    thresholds=(MAX_BIT_ERRORS,),
)


def is_ignored(port_id: str, limits: Limits) -> bool:
    """Whether a pattern in ignore_ports matches the port's id or its device's name."""
    names = port_id, device_of_port(port_id)
    return any(fnmatchcase(name, pattern) for pattern in limits[IGNORE_PORTS] or () for name in names)


def is_rdma_port_ignored(port: RdmaPort, limits: Limits) -> bool:
    """Whether ignore_ports names the port or, if it is an SR-IOV virtual function, its parent physical device."""
    physical_ports = [f"{device.name}/1" for device in devices_of(port.physical)] if port.physical else []
    return any(is_ignored(name, limits) for name in (port.id, *physical_ports))


def drops_in(counters: Mapping[str, int]) -> int | None:
    """Return how often the link went down, or None if the port has no such counter."""
    return next((counters[name] for name in _DROPS if name in counters), None)


def bit_errors_in(counters: Mapping[str, int]) -> int | None:
    """Return the highest of the bit error counters. They are not summed, as one error may show in several."""
    return max((counters[name] for name in _BIT_ERRORS if name in counters), default=None)


def allowed_drops(seconds: float, limits: Limits) -> int:
    """Return how often a link may go down in this time. Under a day counts as a whole day."""
    return int(limits[MAX_DROPS] * max(seconds / DAY_S, 1))


def port_errors(
    grown: Mapping[str, int], seconds: float, limits: Limits, when: str, *, attended: bool = True
) -> Iterator[Finding]:
    """Yield at most one finding, for the worst counter that grew. `when` ends its message, as in "under load".

    `attended` is true if the counters grew during a probe's load. If they grew between runs, the limits are looser:
    users' jobs ran, and people may have moved cables.
    """

    def finding_for(status: Status, names: tuple[str, ...], limit: int) -> Finding:
        name = max(names, key=lambda counter: grown.get(counter, 0))
        count = grown[name]
        what = f"The link went down {plural(count, 'time')}" if name in _DROPS else f"{name} grew by {count:,}"
        return ERRORS.finding(status, f"{what} in {format_duration(seconds)} {when}.", measured=count, limit=limit)

    def growth(names: tuple[str, ...]) -> int:
        return max(grown.get(name, 0) for name in names)

    warn_above = int(limits[MAX_BIT_ERRORS] * seconds / HOUR_S)
    fail_above = max(warn_above, limits[MAX_BIT_ERRORS])
    drops = 0 if attended else allowed_drops(seconds, limits)
    # Report a link drop first. Pulling a cable raises the other counters too, so after a drop they prove nothing.
    if growth(_DROPS):
        yield finding_for("fail" if growth(_DROPS) > drops else "warn", _DROPS, drops)
    elif growth(_LINK_FAULTS):
        yield finding_for("fail", _LINK_FAULTS, 0)
    elif growth(_BIT_ERRORS) > fail_above:
        yield finding_for("fail", _BIT_ERRORS, fail_above)
    elif growth(_RECOVERIES):
        yield finding_for("warn", _RECOVERIES, 0)
    elif attended and growth(_BIT_ERRORS) > warn_above:
        yield finding_for("warn", _BIT_ERRORS, warn_above)
    elif attended and growth(_TIMEOUTS) > _MAX_TIMEOUTS:
        yield finding_for("warn", _TIMEOUTS, _MAX_TIMEOUTS)
