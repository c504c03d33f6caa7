"""What a resting GPU's readings mean.

What a resting GPU's ECC counters, row remaps and repairs mean.

Whether a job could have a sound GPU: its licence, its modes, and its memory.

What it means when a GPU's memory and NVLink counters grow from one run to the next.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

from ..._core.comparison import CounterReading, Counters
from ..._core.finding import Check, Finding
from ..._core.info import GpuInfo, Info
from ..._core.input import parse_integer
from ..._core.record import Record
from ..._core.subject import gpu_subject
from ..._core.telemetry import SLOWDOWNS
from ..._core.threshold import Limits, Threshold, floor_percentage, in_unit
from ..._core.units import MIB, format_duration, plural
from ..._rules.controller_checks import GROWTH, MAX_CORRECTED, MAX_NEW_ROWS
from ..._rules.expectations import (
    EXPECTED_ECC,
    EXPECTED_POWER_LIMIT,
    power_limit_in_force_w,
    unexpected_hardware,
    unexpected_settings,
)
from ..._rules.shared_rules import REMAP_PENDING, row_remaps
from . import nvlink_rules
from .record import Ecc, HealthGpu, HealthView

RESET = "Reset the GPU or reboot the node, then retest."
_RETURN = "Take the GPU out of service: it is a candidate for return."

MAX_REMAPPED_ROWS = Threshold("max_remapped_rows", parse_integer, 511, "Rows remapped for uncorrectable errors.")
MAX_RETIRED_PAGES = Threshold("max_retired_pages", parse_integer, 62, "Retired memory pages.")
_MEMORY_THRESHOLDS = (MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES)

UNCORRECTED = Check(
    "ecc.uncorrectable",
    "fail: an uncorrectable ECC error since the driver loaded",
    "The GPU has not been reset since it lost data. Lifetime counts alone are no fault.",
    RESET,
    stops_jobs=True,
)
ECC_MODE = Check(
    "ecc.mode",
    "warn: ECC is off on a card that ships with it on, or a change waits for a reboot",
    "Without ECC a weak cell corrupts results without notice.",
    "Turn ECC on and reboot, or state expected_ecc.",
)
WORN = Check(
    "memory.worn",
    "fail: too many remapped rows or retired pages, memory that cannot be repaired, or too many SRAM errors",
    "These are the vendor's own grounds for replacement.",
    _RETURN,
    (MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES),
)
REMAPS_UNREAD = Check(
    "memory.remaps_unread",
    "warn: under MIG, the driver does not say whether a row remap is pending or has failed",
    "Bad memory that waits for a reset would go unseen.",
    "Retest while the GPU has no MIG instances, or waive this and rely on Xids 63 and 64.",
)
RECOVERY = Check(
    "gpu.needs_recovery",
    "fail: the driver asks for a reset or a reboot, or a repair is pending",
    "The GPU runs degraded, or not at all, until then.",
    RESET,
    stops_jobs=True,
)


def memory(ecc: Ecc, limits: Limits) -> Iterator[Finding]:
    yield from row_remaps(ecc)
    if ecc["retirement_pending"]:
        yield REMAP_PENDING.fail("A page retirement is pending.")
    if count := ecc["uncorrected"]:
        message = f"{plural(count, 'uncorrectable ECC error')} since the driver loaded."
        yield UNCORRECTED.fail(message, measured=count, limit=0)
    for count, limit, what in (
        (ecc["uncorrected_rows"], limits[MAX_REMAPPED_ROWS], "rows are remapped for uncorrectable errors"),
        (ecc["retired_pages"], limits[MAX_RETIRED_PAGES], "pages are retired"),
    ):
        if (count or 0) > limit:
            yield WORN.fail(f"{count} {what}.", measured=count, limit=limit)
    if ecc["sram_threshold_exceeded"]:
        yield WORN.fail("Uncorrectable SRAM errors have passed the vendor's threshold.")
    if ecc["unrepairable"]:
        yield WORN.fail("The GPU has bad memory that it cannot repair.")
    if ecc["repair_pending"]:
        yield RECOVERY.fail("A memory channel or a processor cluster waits for repair.")


def unread_remaps(gpu: HealthGpu, ecc: Ecc) -> Finding | None:
    """A vGPU never sees them: they are its host's to watch."""
    if not gpu["mig_enabled"] or ecc["remap_pending"] is not None or gpu["virtualization"] == "vgpu":
        return None
    return REMAPS_UNREAD.warn("MIG is on, and the driver does not give the remapped rows; they were not judged.")


def ecc_mode(ecc: Ecc, limits: Limits) -> Finding | None:
    if ecc["enabled"] != ecc["enabled_after_reboot"]:
        return ECC_MODE.warn(f"ECC will be turned {'off' if ecc['enabled'] else 'on'} at the next reboot.")
    if ecc["enabled"] is False and ecc["enabled_by_default"] and limits[EXPECTED_ECC] is None:
        return ECC_MODE.warn("ECC is off, though this card ships with it on.")
    return None


def judge_memory(gpu: HealthGpu, ecc: Ecc, limits: Limits) -> Iterator[Finding | None]:
    yield from memory(ecc, limits)
    yield unread_remaps(gpu, ecc)
    yield ecc_mode(ecc, limits)


MAX_UNCLAIMED: Threshold[float] = Threshold(
    "max_unclaimed_memory_mib", in_unit("mib"), 1024, "GPU memory in use that no listed process holds."
)
_ACCESS_THRESHOLDS = (MAX_UNCLAIMED,)

UNLICENSED = Check(
    "gpu.unlicensed",
    "fail: a vGPU has no licence; warn for a licensable feature of a GPU that is passed through",
    "It runs at full speed at first, so it passes the load probes, and the driver slows it down later.",
    "Check the guest's licence token, its clock, nvidia-gridd and the way to the licence server, then retest.",
    can_pass=True,
)
UNUSABLE = Check(
    "gpu.unusable",
    "warn: MIG is on with no instance, the compute mode is prohibited, or a confidential GPU is not marked ready",
    "No job can start on the GPU as it is set up.",
    "Change the setting that the message names, or waive this if your scheduler does so for each job.",
)
UNCLAIMED = Check(
    "memory.unclaimed",
    "warn: memory is in use, and no process that could hold it is listed",
    "A job that needs the whole GPU will run out of memory.",
    "Look on the host for a process that holds /dev/nvidia* open. If there is none, reset the GPU.",
    (MAX_UNCLAIMED,),
)


def licence(gpu: HealthGpu) -> Finding | None:
    if gpu["licensed"] is not False:
        return None
    if gpu["virtualization"] == "vgpu":
        return UNLICENSED.fail("The vGPU has no licence.")
    return UNLICENSED.warn("A feature that needs a licence is turned on, and has none.")


def modes(gpu: HealthGpu) -> Iterator[Finding]:
    # A vGPU host makes instances as its guests start.
    if gpu["mig_instances"] == 0 and gpu["virtualization"] not in ("vgpu", "host_vgpu"):
        cure = "Create MIG instances or turn MIG off, or waive this if your scheduler creates them for each job."
        yield UNUSABLE.warn("MIG is on, and the GPU has no instance.", measured=0, action=cure)
    if gpu["compute_mode"] == "prohibited":
        yield UNUSABLE.warn("The compute mode is prohibited.")
    if gpu["accepts_work"] is False:
        yield UNUSABLE.warn("Confidential computing is on, and the GPU has not been attested and marked ready.")


def unclaimed_memory(gpu: HealthGpu, limits: Limits) -> Finding | None:
    used, processes = gpu["memory_used_bytes"], gpu["processes"] or []
    # Slices hide their users, and on a Grace machine the kernel keeps its own pages in the GPU's memory.
    if not used or gpu["mig_enabled"] or gpu["c2c"] or gpu["virtualization"] in ("vgpu", "host_vgpu", "host_vsga"):
        return None
    # A job's managed memory is not counted as its own, so any job may hold the rest.
    if any(process["kind"] == "compute" or process["memory_bytes"] is None for process in processes):
        return None
    mib, limit = (used - sum(process["memory_bytes"] or 0 for process in processes)) // MIB, limits[MAX_UNCLAIMED]
    if mib <= limit:
        return None
    return UNCLAIMED.warn(f"{mib:,} MiB are in use, and no listed process holds them.", measured=mib, limit=limit)


def judge_access(gpu: HealthGpu, limits: Limits) -> Iterator[Finding | None]:
    yield licence(gpu)
    yield from modes(gpu)
    yield unclaimed_memory(gpu, limits)


_COOLING = "Check cooling: fans, airflow, coolant flow and the heat sink's seating."
_POWER = "Check the node's power supplies and the GPU's power cables."
# Calls with one of these words in their names are one reading, since one bad sensor or counter fails them all.
_READINGS = (
    "Temperature",
    "Power",
    "Ecc",
    "Retired",
    "Clock",
    "NvLink",
    "Fabric",
    "Pcie",
    "Inforom",
    "Mig",
    "Processes",
)
_MOST_UNANSWERED = 2

MIN_MARGIN: Threshold[float] = Threshold(
    "min_temperature_margin_c", in_unit("°?c"), 5, "Degrees to spare below the slowdown temperature."
)
MIN_POWER_LIMIT: Threshold[float] = Threshold(
    "min_power_limit_percent", floor_percentage, 100, "The power limit, as a share of the card's default."
)
THRESHOLDS = (*_MEMORY_THRESHOLDS, MIN_MARGIN, MIN_POWER_LIMIT)

INFOROM = Check(
    "gpu.inforom",
    "fail: the InfoROM is corrupt",
    "It holds the record of bad memory, which the GPU may now use again.",
    "Ask the vendor to reflash it; failing that, the GPU is a candidate for return.",
)
UNANSWERED = Check(
    "gpu.unanswered",
    "warn: NVML calls end in an unknown error or time out; fail if three different readings do",
    "Unlike 'not supported', this is how a failing GPU answers, and those readings went unjudged.",
    RESET,
)
SLOWDOWN = Check(
    "gpu.slowdown",
    "fail: hardware slowdown, thermal slowdown or the power brake is on",
    "The GPU runs at a fraction of its clock. The idle state and the power cap are normal.",
    _COOLING,
    of_heat=True,
)
TEMPERATURE = Check(
    "gpu.temperature",
    "warn: the core or the memory is near the card's own limit; fail at it",
    "Any more load will slow it down.",
    _COOLING,
    (MIN_MARGIN,),
    of_heat=True,
)
POWER_LIMIT = Check(
    "gpu.power_limit",
    "warn: the power limit, as set or as enforced, is below the card's default, or the power source is too small",
    "The GPU is slower than its twins.",
    "Restore the limit with nvidia-smi, or state expected_power_limit_w if it is meant.",
    (MIN_POWER_LIMIT,),
)


def recovery(action: str | None) -> Finding | None:
    if action in (None, "none"):
        return None
    cure = "Reboot the node, then retest." if "reboot" in str(action) else None
    if action == "recover_imex_domain":
        cure = "Stop the jobs of this NVLink domain, restart nvidia-imex on its nodes, and retest."
    return RECOVERY.fail(f"The driver asks for this recovery: {action}.", measured=action, action=cure)


def unanswered(calls: list[str] | None) -> Finding | None:
    if not calls:
        return None
    readings = {next((word for word in _READINGS if word in call), call) for call in calls}
    message = f"NVML gave an unknown error for {', '.join(calls[:5])}."
    return UNANSWERED.finding("fail" if len(readings) > _MOST_UNANSWERED else "warn", message)


def slowdown(events: list[str] | None) -> Finding | None:
    reasons = [reason.replace("_", " ") for reason in SLOWDOWNS if reason in (events or ())]
    if not reasons:
        return None
    cure = None if "thermal" in str(reasons) else _POWER
    return SLOWDOWN.fail(f"The GPU is slowed down: {', '.join(reasons)}.", action=cure)


def too_hot(part: str, temperature_c: int | None, margin_c: int | None, limits: Limits) -> Finding | None:
    least = limits[MIN_MARGIN]
    if margin_c is None or (margin_c > 0 and margin_c >= least):
        return None
    where = f"{margin_c} C short of" if margin_c > 0 else "at or past"
    message = f"The {part} is at {temperature_c} C, {where} its limit."
    return TEMPERATURE.finding("warn" if margin_c > 0 else "fail", message, measured=margin_c, limit=least)


def lowered_power_limit(gpu: HealthGpu, limits: Limits) -> Finding | None:
    watts, default = power_limit_in_force_w(gpu), gpu["default_power_limit_w"]
    if not (watts and default) or limits[EXPECTED_POWER_LIMIT]:
        return None
    floor = default * limits[MIN_POWER_LIMIT] / 100
    if watts >= floor:
        return None
    if watts == gpu["power_limit_w"]:
        message, cure = f"The power limit is {watts:g} W; the default is {default:g}.", None
    else:
        message = f"The enforced power limit is {watts:g} W; the default is {default:g}."
        cure = "Check the BMC's power cap and the power supplies, or state expected_power_limit_w if the cap is meant."
    return POWER_LIMIT.warn(message, measured=watts, limit=floor, action=cure)


def judge_info(gpu: GpuInfo, info: Info, limits: Limits, tested: bool) -> Iterator[Finding]:
    yield from unexpected_hardware(gpu, limits)
    if not tested:
        yield from unexpected_settings(gpu, info["driver_version"], limits)


def judge(gpu: HealthGpu, view: HealthView, limits: Limits) -> Iterator[Finding | None]:
    if not (gpu["tested"] and gpu["ecc"]):
        return
    yield from judge_memory(gpu, gpu["ecc"], limits)
    yield recovery(gpu["recovery_action"])
    if gpu["inforom_valid"] is False:
        yield INFOROM.fail("The InfoROM is corrupt.")
    yield unanswered(gpu["failed_calls"])
    yield slowdown(gpu["clock_events"])
    yield too_hot("GPU", gpu["temperature_c"], gpu["slowdown_margin_c"], limits)
    if (memory_c := gpu["memory_temperature_c"]) and gpu["max_memory_temperature_c"]:
        yield too_hot("memory", memory_c, gpu["max_memory_temperature_c"] - memory_c, limits)
    yield lowered_power_limit(gpu, limits)
    if gpu["power_source"] == "undersized":
        yield POWER_LIMIT.warn("The driver reports that the GPU's power source is too small.", action=_POWER)
    yield from unexpected_settings(gpu, view.node["driver_version"], limits)
    yield from unexpected_hardware(gpu, limits)
    yield from nvlink_rules.judge_links(gpu, view, limits)
    yield from nvlink_rules.judge_fabric(gpu, view)
    yield from judge_access(gpu, limits)


_DAY_S = 86400
_WARNING_SHARE = 0.01  # of the rate that fails
_CORRECTED = ("corrected", "lifetime_corrected")
_ROWS = ("corrected_rows", "uncorrected_rows", "retired_pages")
_LINK_ERRORS = ("replays", "crc_errors", "integrity_errors", "receive_errors")
_COUNTED = (*_CORRECTED, *_ROWS, "lifetime_uncorrected", *_LINK_ERRORS, "recoveries")
_WATCH_THE_MEMORY = "Retest with the full memory suite. If the count keeps growing, the GPU is a candidate for return."


def _counted(record: Record) -> Iterator[CounterReading]:
    for gpu in cast("list[HealthGpu]", record["gpus"]):
        read: dict[str, object] = {**(gpu["ecc"] or {}), **(gpu["nvlink"] or {})}
        counts = {name: count for name in _COUNTED if isinstance(count := read.get(name), int)}
        if gpu["uuid"] and counts:
            yield CounterReading(gpu_subject(gpu["pci_address"]), gpu["name"], gpu["uuid"], counts)


def _growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    days, since = max(seconds / _DAY_S, 1), f"in the {format_duration(seconds)} since it was last read."

    def found(what: str, count: int, warns: float, fails: float | None, action: str) -> Iterator[Finding]:
        if fails is not None and count > fails:
            yield GROWTH.fail(f"{what} {since}", measured=count, limit=int(fails), action=action)
        elif count > warns:
            yield GROWTH.warn(f"{what} {since}", measured=count, limit=int(warns), action=action)

    count, most = max(grown.get(name, 0) for name in _CORRECTED), limits[MAX_CORRECTED] * days
    yield from found(plural(count, "new corrected ECC error"), count, most * _WARNING_SHARE, most, _WATCH_THE_MEMORY)
    count = sum(grown.get(name, 0) for name in _ROWS)
    what = plural(count, "newly retired page" if "retired_pages" in grown else "newly remapped row")
    yield from found(what, count, 0, limits[MAX_NEW_ROWS], _WATCH_THE_MEMORY)
    count = grown.get("lifetime_uncorrected", 0)
    yield from found(plural(count, "new uncorrectable ECC error"), count, 0, None, _WATCH_THE_MEMORY)
    count, most = max(grown.get(name, 0) for name in _LINK_ERRORS), limits[nvlink_rules.MAX_ERRORS] * days
    yield from found(plural(count, "new NVLink error"), count, most, None, nvlink_rules.ERRORS.action)
    count = grown.get("recoveries", 0)
    yield from found(f"An NVLink had to recover {plural(count, 'time')}", count, 0, None, nvlink_rules.ERRORS.action)


COUNTERS = Counters(_counted, _growth, lasting=("lifetime_corrected", "lifetime_uncorrected", *_ROWS))
