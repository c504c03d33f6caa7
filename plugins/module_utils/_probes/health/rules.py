"""Rules for a GPU at rest: its memory, whether jobs can use it, heat and power, and the growth of its error counters.

The rules for NVLink are in nvlink_rules.py, and those for AMD's cards alone in amd_rules.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

from ..._core.comparison import CounterReading, Counters
from ..._core.finding import Check, Finding
from ..._core.info import GpuInfo, Info, is_amd
from ..._core.input import parse_integer
from ..._core.record import Record
from ..._core.repair import CONFIGURE, NO_REPAIR, RESET, SERVICE, Ladder
from ..._core.subject import gpu_subject
from ..._core.telemetry import SLOWDOWNS
from ..._core.threshold import Limits, Threshold, floor_percentage, in_unit
from ..._core.units import MIB, format_duration, plural
from ..._hardware.amdgpu.ras import XGMI_BLOCK
from ..._hardware.device import Ecc
from ..._rules.controller_checks import GROWTH, MAX_CORRECTED, MAX_NEW_ROWS
from ..._rules.expectations import (
    EXPECTED_ECC,
    EXPECTED_POWER_LIMIT,
    power_limit_in_force_w,
    unexpected_hardware,
    unexpected_settings,
)
from ..._rules.shared_rules import REMAP_PENDING, row_remaps
from ..._rules.xid_catalogue import recovery_advice
from . import amd_rules, nvlink_rules
from .record import HealthGpu, HealthView

# Memory: ECC errors, remapped rows and repairs.

_RESET = "Reset the GPU or reboot the node, then retest."
_RETURN = "Take the GPU out of service: it is a candidate for return."

MAX_REMAPPED_ROWS = Threshold("max_remapped_rows", parse_integer, 511, "Rows remapped for uncorrectable errors.")
MAX_RETIRED_PAGES = Threshold("max_retired_pages", parse_integer, 62, "Retired memory pages.")

UNCORRECTED = Check(
    "ecc.uncorrectable",
    "fail: an uncorrectable ECC error since the driver loaded",
    "The GPU has not been reset since it lost data. Lifetime counts alone are no fault.",
    _RESET,
    repair=RESET,
    stops_jobs=True,
)
ECC_MODE = Check(
    "ecc.mode",
    "warn: ECC is off on a card that ships with it on, or a change waits for a reboot",
    "Without ECC a weak cell corrupts results without notice.",
    "Turn ECC on and reboot, or state expected_ecc.",
    repair=CONFIGURE,
)
WORN = Check(
    "memory.worn",
    "fail: too many remapped rows or retired pages, memory that cannot be repaired, or too many SRAM errors; "
    "warn for an AMD card's retired pages",
    "These are the vendor's own grounds for replacement.",
    _RETURN,
    repair=SERVICE,
    thresholds=(MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES),
)
REMAPS_UNREAD = Check(
    "memory.remaps_unread",
    "warn: under MIG, the driver does not say whether a row remap is pending or has failed",
    "Bad memory that waits for a reset would go unseen.",
    "Retest while the GPU has no MIG instances, or waive this and rely on Xids 63 and 64.",
    repair=NO_REPAIR,
)
RECOVERY = Check(
    "gpu.needs_recovery",
    "fail: the driver asks for a reset or a reboot, or a repair is pending",
    "The GPU runs degraded, or not at all, until then.",
    _RESET,
    repair=RESET,
    stops_jobs=True,
)


def _memory_faults(gpu: HealthGpu, ecc: Ecc, limits: Limits) -> Iterator[Finding]:
    yield from row_remaps(ecc)
    if ecc["retirement_pending"]:
        yield REMAP_PENDING.fail("A page retirement is pending.")
    if count := ecc["uncorrected"]:
        where = amd_rules.uncorrected_blocks(gpu["ras"])
        message = f"{plural(count, 'uncorrectable ECC error')} since the driver loaded{where}."
        yield UNCORRECTED.fail(message, measured=count, limit=0)
    for count, limit, what in (
        (ecc["uncorrected_rows"], limits[MAX_REMAPPED_ROWS], "rows are remapped for uncorrectable errors"),
        (ecc["retired_pages"], limits[MAX_RETIRED_PAGES], "pages are retired"),
    ):
        if (count or 0) > limit:
            # One error retires many of an AMD card's pages. Its driver has its own limit, and logs when that is met.
            yield WORN.finding("warn" if is_amd(gpu) else "fail", f"{count} {what}.", measured=count, limit=limit)
    if ecc["sram_threshold_exceeded"]:
        yield WORN.fail("Uncorrectable SRAM errors have passed the vendor's threshold.")
    if ecc["unrepairable"]:
        yield WORN.fail("The GPU has bad memory that it cannot repair.")
    if ecc["repair_pending"]:
        yield RECOVERY.fail("A memory channel or a processor cluster waits for repair.")


def _unread_remaps(gpu: HealthGpu, ecc: Ecc) -> Finding | None:
    """Warn if MIG hides the row remaps. A vGPU is exempt, because only its host can ever read them."""
    if not gpu["mig_enabled"] or ecc["remap_pending"] is not None or gpu["virtualization"] == "vgpu":
        return None
    return REMAPS_UNREAD.warn("MIG is on, and the driver does not give the remapped rows; they were not judged.")


def _wrong_ecc_mode(ecc: Ecc, limits: Limits) -> Finding | None:
    if ecc["enabled"] != ecc["enabled_after_reboot"]:
        return ECC_MODE.warn(f"ECC will be turned {'off' if ecc['enabled'] else 'on'} at the next reboot.")
    if ecc["enabled"] is False and ecc["enabled_by_default"] and limits[EXPECTED_ECC] is None:
        return ECC_MODE.warn("ECC is off, though this card ships with it on.")
    return None


# Access: whether a job could use a GPU that is otherwise healthy.

MAX_UNCLAIMED: Threshold[float] = Threshold(
    "max_unclaimed_memory_mib", in_unit("mib"), 1024, "GPU memory in use that no listed process holds."
)

UNLICENSED = Check(
    "gpu.unlicensed",
    "fail: a vGPU has no licence; warn for a licensable feature of a GPU that is passed through",
    "It runs at full speed at first, so it passes the load probes, and the driver slows it down later.",
    "Check the guest's licence token, its clock, nvidia-gridd and the way to the licence server, then retest.",
    repair=CONFIGURE,
    is_transient=True,
)
UNUSABLE = Check(
    "gpu.unusable",
    "warn: MIG is on with no instance, the compute mode is prohibited, or a confidential GPU is not marked ready",
    "No job can start on the GPU as it is set up.",
    "Change the setting that the message names, or waive this if your scheduler does so for each job.",
    repair=CONFIGURE,
)
UNCLAIMED = Check(
    "memory.unclaimed",
    "warn: memory is in use, and no process that could hold it is listed",
    "A job that needs the whole GPU will run out of memory.",
    "Look on the host for a process that holds /dev/nvidia* open. If there is none, reset the GPU.",
    repair=RESET,
    thresholds=(MAX_UNCLAIMED,),
)


def _missing_licence(gpu: HealthGpu) -> Finding | None:
    if gpu["licensed"] is not False:
        return None
    if gpu["virtualization"] == "vgpu":
        return UNLICENSED.fail("The vGPU has no licence.")
    return UNLICENSED.warn("A feature that needs a licence is turned on, and has none.")


def _unusable_modes(gpu: HealthGpu) -> Iterator[Finding]:
    # Under vGPU, MIG instances are created as the guests start, so having none is normal.
    if gpu["mig_instances"] == 0 and gpu["virtualization"] not in ("vgpu", "host_vgpu"):
        action = "Create MIG instances or turn MIG off, or waive this if your scheduler creates them for each job."
        yield UNUSABLE.warn("MIG is on, and the GPU has no instance.", measured=0, action=action)
    if gpu["compute_mode"] == "prohibited":
        yield UNUSABLE.warn("The compute mode is prohibited.")
    if gpu["accepts_work"] is False:
        yield UNUSABLE.warn("Confidential computing is on, and the GPU has not been attested and marked ready.")


def _unclaimed_memory(gpu: HealthGpu, limits: Limits) -> Finding | None:
    """Warn of GPU memory that is in use, although no listed process accounts for it."""
    used_bytes, processes = gpu["memory_used_bytes"], gpu["processes"] or []
    # Skip GPUs on which such memory is normal. MIG and vGPU hide processes, and on Grace, Linux itself uses GPU memory.
    is_vgpu = gpu["virtualization"] in ("vgpu", "host_vgpu", "host_vsga")
    if not used_bytes or gpu["mig_enabled"] or is_vgpu or gpu["c2c"]:
        return None
    # NVML does not count CUDA managed memory towards a process, so any compute process could own the unexplained
    # memory.
    if any(process["kind"] == "compute" or process["memory_bytes"] is None for process in processes):
        return None
    claimed_bytes = sum(process["memory_bytes"] or 0 for process in processes)
    mib, limit = (used_bytes - claimed_bytes) // MIB, limits[MAX_UNCLAIMED]
    if mib <= limit:
        return None
    return UNCLAIMED.warn(f"{mib:,} MiB are in use, and no listed process holds them.", measured=mib, limit=limit)


# Errors that the driver reports, and the rules for heat and power.

_COOLING = "Check cooling: fans, airflow, coolant flow and the heat sink's seating."
_POWER = "Check the node's power supplies and the GPU's power cables."
# NVML calls whose names share one of these words count as one failed reading, because one bad sensor fails them all.
_CALL_GROUPS = (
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
_MAX_UNANSWERED = 2

MIN_MARGIN: Threshold[float] = Threshold(
    "min_temperature_margin_c", in_unit("°?c"), 5, "Degrees to spare below the slowdown temperature."
)
MIN_POWER_LIMIT: Threshold[float] = Threshold(
    "min_power_limit_percent", floor_percentage, 100, "The power limit, as a share of the card's default."
)
THRESHOLDS = (
    MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES, MIN_MARGIN, MIN_POWER_LIMIT, *nvlink_rules.THRESHOLDS, MAX_UNCLAIMED,
    *amd_rules.THRESHOLDS,
)  # fmt: skip

INFOROM = Check(
    "gpu.inforom",
    "fail: the InfoROM is corrupt",
    "It holds the record of bad memory, which the GPU may now use again.",
    "Ask the vendor to reflash it; failing that, the GPU is a candidate for return.",
    repair=SERVICE,
)
UNANSWERED = Check(
    "gpu.unanswered",
    "warn: NVML calls end in an unknown error or time out; fail if three different readings do",
    "Unlike 'not supported', this is how a failing GPU answers, and those readings went unjudged.",
    _RESET,
    repair=NO_REPAIR,
)
SLOWDOWN = Check(
    "gpu.slowdown",
    "fail: hardware slowdown, thermal slowdown or the power brake is on",
    "The GPU runs at a fraction of its clock. The idle state and the power cap are normal.",
    _COOLING,
    repair=SERVICE,
    of_heat=True,
    cleared_by="stress",
)
TEMPERATURE = Check(
    "gpu.temperature",
    "warn: the core or the memory is near the card's own limit; fail at it",
    "Any more load will slow it down.",
    _COOLING,
    repair=SERVICE,
    thresholds=(MIN_MARGIN,),
    of_heat=True,
    cleared_by="stress",
)
POWER_LIMIT = Check(
    "gpu.power_limit",
    "warn: the power limit, as set or as enforced, is below the card's default, or the power source is too small",
    "The GPU is slower than its twins.",
    "Restore the limit with nvidia-smi, or state expected_power_limit_w if it is meant.",
    repair=CONFIGURE,
    thresholds=(MIN_POWER_LIMIT,),
)


def _recovery_needed(recovery: str | None) -> Finding | None:
    if recovery is None or recovery == "none":
        return None
    action, repair = recovery_advice(recovery)
    return RECOVERY.fail(
        f"The driver asks for this recovery: {recovery}.", measured=recovery, action=action, repair=repair
    )


def _unanswered_calls(calls: list[str] | None) -> Finding | None:
    if not calls:
        return None
    readings = {next((word for word in _CALL_GROUPS if word in call), call) for call in calls}
    message = f"NVML gave an unknown error for {', '.join(calls[:5])}."
    return UNANSWERED.finding("fail" if len(readings) > _MAX_UNANSWERED else "warn", message)


def _slowdown(clock_events: list[str] | None) -> Finding | None:
    reasons = [reason for reason in SLOWDOWNS if reason in (clock_events or ())]
    if not reasons:
        return None
    words = ", ".join(reasons).replace("_", " ")
    is_thermal = any("thermal" in reason for reason in reasons)
    return SLOWDOWN.fail(f"The GPU is slowed down: {words}.", action=None if is_thermal else _POWER)


def _too_hot(
    gpu: HealthGpu, part: str, temperature_c: int | None, margin_c: int | None, limits: Limits
) -> Finding | None:
    min_margin_c = limits[MIN_MARGIN]
    if margin_c is None or (margin_c > 0 and margin_c >= min_margin_c):
        return None
    where = f"{margin_c} C short of" if margin_c > 0 else "at or past"
    message = f"The {part} is at {temperature_c} C, {where} its limit."
    finding = TEMPERATURE.finding("warn" if margin_c > 0 else "fail", message, measured=margin_c, limit=min_margin_c)
    # The stress test needs CUDA, so the memory test is an AMD card's heaviest load.
    return {**finding, "cleared_by": "memtest"} if is_amd(gpu) else finding


def _lowered_power_limit(gpu: HealthGpu, limits: Limits) -> Finding | None:
    watts, default = power_limit_in_force_w(gpu), gpu["default_power_limit_w"]
    if not (watts and default) or limits[EXPECTED_POWER_LIMIT]:
        return None
    floor = default * limits[MIN_POWER_LIMIT] / 100
    if watts >= floor:
        return None
    if watts == gpu["power_limit_w"]:
        message, action = f"The power limit is {watts:g} W; the default is {default:g}.", None
    else:
        message = f"The enforced power limit is {watts:g} W; the default is {default:g}."
        action = (
            "Check the BMC's power cap and the power supplies, or state expected_power_limit_w if the cap is meant."
        )
    return POWER_LIMIT.warn(message, measured=watts, limit=floor, action=action)


def judge_info(gpu: GpuInfo, info: Info, limits: Limits, tested: bool) -> Iterator[Finding]:
    """Compare a GPU's hardware and settings in the Ansible fact gpu_info with what the user expects.

    If the probe tested the GPU, its settings are skipped here, because `judge` checks them.
    """
    yield from unexpected_hardware(gpu, limits)
    if not tested:
        yield from unexpected_settings(gpu, info["driver_version"], limits)


def judge(gpu: HealthGpu, view: HealthView, limits: Limits) -> Iterator[Finding | None]:
    if not (gpu["tested"] and gpu["ecc"]):
        return
    yield from _memory_faults(gpu, gpu["ecc"], limits)
    yield _unread_remaps(gpu, gpu["ecc"])
    yield _wrong_ecc_mode(gpu["ecc"], limits)
    yield _recovery_needed(gpu["recovery_action"])
    if gpu["inforom_valid"] is False:
        yield INFOROM.fail("The InfoROM is corrupt.")
    yield _unanswered_calls(gpu["failed_calls"])
    yield _slowdown(gpu["clock_events"])
    yield _too_hot(gpu, "GPU", gpu["temperature_c"], gpu["slowdown_margin_c"], limits)
    if (memory_c := gpu["memory_temperature_c"]) and gpu["max_memory_temperature_c"]:
        yield _too_hot(gpu, "memory", memory_c, gpu["max_memory_temperature_c"] - memory_c, limits)
    yield _lowered_power_limit(gpu, limits)
    if gpu["power_source"] == "undersized":
        yield POWER_LIMIT.warn(
            "The driver reports that the GPU's power source is too small.", action=_POWER, repair=SERVICE
        )
    yield from unexpected_settings(gpu, view.node["driver_version"], limits)
    yield from unexpected_hardware(gpu, limits)
    yield from nvlink_rules.judge_links(gpu, view, limits)
    yield from nvlink_rules.judge_fabric(gpu, view)
    if gpu["ras"]:
        yield from amd_rules.judge_ras(gpu, gpu["ras"], limits)
    yield _missing_licence(gpu)
    yield from _unusable_modes(gpu)
    yield _unclaimed_memory(gpu, limits)


# Rules for error counters that grow from one run to the next. They run on the controller, which keeps earlier counts.

_DAY_S = 86400
_WARNING_SHARE = 0.01  # New corrected ECC errors give a warning at 1% of the count that gives a failure.
_CORRECTED = ("corrected", "lifetime_corrected")
_ROWS = ("corrected_rows", "uncorrected_rows", "retired_pages")
_LINK_ERRORS = ("replays", "crc_errors", "integrity_errors", "receive_errors")
_COUNTER_KEYS = (*_CORRECTED, *_ROWS, "lifetime_uncorrected", *_LINK_ERRORS, "recoveries")
_WATCH_THE_MEMORY = "Retest with the full memory suite. If the count keeps growing, the GPU is a candidate for return."


def _read_counters(record: Record) -> Iterator[CounterReading]:
    for gpu in cast("list[HealthGpu]", record["gpus"]):
        readings: dict[str, object] = {**(gpu["ecc"] or {}), **(gpu["nvlink"] or {})}
        counts = {name: count for name in _COUNTER_KEYS if isinstance(count := readings.get(name), int)}
        if is_amd(gpu) and "retired_pages" in counts:
            counts["bad_pages"] = counts.pop("retired_pages")
        if gpu["ras"] and (xgmi := gpu["ras"]["blocks"].get(XGMI_BLOCK)):
            counts["xgmi_errors"] = xgmi["corrected"]
        if gpu["uuid"] and counts:
            yield CounterReading(gpu_subject(gpu["pci_address"]), gpu["name"], gpu["uuid"], counts)


def _judge_growth(
    grown: Mapping[str, int], seconds: float, limits: Limits, when: str = "since it was last read"
) -> Iterator[Finding]:
    """Judge how much each counter has grown in the `seconds` since an earlier run.

    Limits that are per day are scaled to that time, but never to less than one day.
    """
    days, since = max(seconds / _DAY_S, 1), f"in the {format_duration(seconds)} {when}."

    def over_limit(
        what: str, count: int, warn_at: float, fail_at: float | None, action: str, repair: Ladder = NO_REPAIR
    ) -> Iterator[Finding]:
        """`repair` is the ladder of a failure. A warning has none."""
        if fail_at is not None and count > fail_at:
            yield GROWTH.fail(f"{what} {since}", measured=count, limit=int(fail_at), action=action, repair=repair)
        elif count > warn_at:
            yield GROWTH.warn(f"{what} {since}", measured=count, limit=int(warn_at), action=action)

    count, limit = max(grown.get(name, 0) for name in _CORRECTED), limits[MAX_CORRECTED] * days
    what = plural(count, "new corrected ECC error")
    yield from over_limit(what, count, limit * _WARNING_SHARE, limit, _WATCH_THE_MEMORY)

    count = sum(grown.get(name, 0) for name in _ROWS)
    what = plural(count, "newly retired page" if "retired_pages" in grown else "newly remapped row")
    yield from over_limit(what, count, 0, limits[MAX_NEW_ROWS], _WATCH_THE_MEMORY, SERVICE)

    count = grown.get("bad_pages", 0)
    yield from over_limit(plural(count, "newly retired page"), count, 0, None, _WATCH_THE_MEMORY)
    count, limit = grown.get("xgmi_errors", 0), limits[amd_rules.MAX_XGMI_ERRORS] * days
    yield from over_limit(plural(count, "new xGMI error"), count, limit, None, amd_rules.LINK_ERRORS.action)
    count = grown.get("lifetime_uncorrected", 0)
    yield from over_limit(plural(count, "new uncorrectable ECC error"), count, 0, None, _WATCH_THE_MEMORY)

    link_action = nvlink_rules.ERRORS.action
    count, limit = max(grown.get(name, 0) for name in _LINK_ERRORS), limits[nvlink_rules.MAX_ERRORS] * days
    yield from over_limit(plural(count, "new NVLink error"), count, limit, None, link_action)

    count = grown.get("recoveries", 0)
    yield from over_limit(f"An NVLink had to recover {plural(count, 'time')}", count, 0, None, link_action)


def _judge_daily_growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    per_day = {name: count for name, count in grown.items() if name in (*_CORRECTED, *_LINK_ERRORS, "xgmi_errors")}
    return _judge_growth(per_day, seconds, limits, "up to this run")


COUNTERS = Counters(
    _read_counters,
    _judge_growth,
    lasting=("lifetime_corrected", "lifetime_uncorrected", "bad_pages", *_ROWS),
    judge_daily=_judge_daily_growth,
)
