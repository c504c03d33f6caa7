"""Is the host all there, and is its hardware sound?"""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.approved import Approved, approved_names, format_approved, matches_version, size_in_bytes, size_with_unit
from ..._core.finding import Check, Finding
from ..._core.input import parse_integer
from ..._core.threshold import Limits, Threshold
from ..._core.units import GIB, format_bytes, plural
from ..._judging.host_errors import MAX_CORRECTED, MEMORY_ERRORS, logged_host_errors, per_day
from .record import HostNode, HostView, MemoryController

# Firmware and the kernel keep about 2% of the memory, and a crash kernel some GiB more, all on the first socket.
_KEPT_SHARE, _KEPT_BYTES = 0.025, 2 * GIB
_UNEVEN_SHARE, _UNEVEN_BYTES = 0.03, 6 * GIB


EXPECTED_CPUS: Threshold[int | None] = Threshold(
    "expected_cpu_count", parse_integer, None, "Logical CPUs that must be online, as lscpu counts them."
)
EXPECTED_MEMORY: Threshold[str | None] = Threshold(
    "expected_host_memory", size_with_unit, None, "The least memory that must be installed, such as 2TB."
)
EXPECTED_BIOS: Threshold[Approved | None] = Threshold(
    "expected_bios_version", approved_names, None, "The BIOS version or its first parts, or a list of approved ones."
)
THRESHOLDS = (EXPECTED_CPUS, EXPECTED_MEMORY, EXPECTED_BIOS)

CPUS = Check(
    "host.cpus",
    "fail: the number of CPUs differs from the one stated; warn: CPUs are offline, or sockets differ",
    "Jobs are placed by the CPUs that the node should have.",
    "Look in the BMC's event log for a disabled CPU, and compare the BIOS settings with a sound node's.",
    (EXPECTED_CPUS,),
)
MEMORY = Check(
    "host.memory",
    "fail: less memory than stated, or on bare metal a socket has less than another",
    "A DIMM that fails its training is left out in silence, and takes a channel's bandwidth with it.",
    "Reseat or replace the DIMM that the BMC lists as missing. If this is by design, state expected_host_memory.",
    (EXPECTED_MEMORY,),
)
BIOS = Check(
    "host.bios",
    "fail: the BIOS version is not one of those stated",
    "Nodes that differ from the plan give results that differ.",
    "Update the BIOS, or correct expected_bios_version.",
    (EXPECTED_BIOS,),
)


def cpus(node: HostNode, limits: Limits) -> Finding | None:
    online, stated = node["cpus_online"], limits[EXPECTED_CPUS]
    if stated is not None:
        if online == stated:
            return None
        hint = " That is its number of cores; the threshold counts threads." if node["cores"] == stated else ""
        message = f"The host has {online or 'an unknown number of'} CPUs online; {stated} are expected.{hint}"
        return CPUS.fail(message, measured=online, limit=stated)
    if node["virtual"]:
        return None
    if offline := node["cpus_offline"]:
        return CPUS.warn(f"{offline} of the host's CPUs are offline.", measured=offline, limit=0)
    sizes = [socket["cpus"] for socket in node["sockets"]]
    if len(set(sizes)) > 1:
        message = f"The sockets have {' and '.join(map(str, sizes))} CPUs online."
        return CPUS.warn(message, measured=min(sizes), limit=max(sizes))
    return None


def memory(node: HostNode, limits: Limits) -> Finding | None:
    found = node["memory_bytes"]
    if stated := limits[EXPECTED_MEMORY]:
        least = int(size_in_bytes(stated) * (1 - _KEPT_SHARE) - _KEPT_BYTES)
        if found and found >= least:
            return None
        message = (
            f"The host has {format_bytes(found) if found else 'an unknown amount'} of memory; {stated} are expected."
        )
        return MEMORY.fail(message, measured=found, limit=least, action="Reseat or replace the missing DIMMs.")
    sizes = [(size, socket["id"]) for socket in node["sockets"] if (size := socket["memory_bytes"]) is not None]
    if node["virtual"] or not sizes:
        return None
    (fewest, poor), (most, rich) = min(sizes), max(sizes)
    least = int(most - max(most * _UNEVEN_SHARE, _UNEVEN_BYTES))
    if fewest >= least:
        return None
    message = f"Socket {poor} has {format_bytes(fewest)} of memory; socket {rich} has {format_bytes(most)}."
    return MEMORY.fail(message, measured=fewest, limit=least)


def bios(node: HostNode, limits: Limits) -> Finding | None:
    approved, version = limits[EXPECTED_BIOS], node["bios_version"]
    if not approved or matches_version(version, approved):
        return None
    return BIOS.fail(
        f"The BIOS is {version or 'unknown'}; {format_approved(approved)} is expected.",
        measured=version,
        limit=approved,
    )


def counted_memory_errors(controller: MemoryController, limits: Limits) -> Finding | None:
    where = controller["worst_dimm"] or f"memory controller {controller['name']}"
    if count := controller["uncorrected"]:
        return MEMORY_ERRORS.fail(f"{plural(count, 'uncorrected memory error')} on {where}.", measured=count, limit=0)
    count = controller["corrected"] or 0
    if (rate := per_day(count, controller["counted_s"])) <= limits[MAX_CORRECTED]:
        return None
    message = f"{plural(count, 'corrected memory error')}, most of them on {where}."
    return MEMORY_ERRORS.warn(message, measured=rate, limit=limits[MAX_CORRECTED])


def judge(node: HostNode, view: HostView, limits: Limits) -> Iterator[Finding | None]:
    yield from (cpus(node, limits), memory(node, limits), bios(node, limits))
    counted = list(filter(None, (counted_memory_errors(controller, limits) for controller in node["edac"])))
    yield from counted
    for found in logged_host_errors(node["kernel_log"], view.parameters["xid_lookback_s"], limits):
        # The counters and the log tell of the same errors.
        if (found["check"], found["status"]) not in [(each["check"], each["status"]) for each in counted]:
            yield found
