"""Rules for the PCIe probe: degraded links, link errors, slow or corrupt copies, and error growth between runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, cast

from ..._core.comparison import CounterReading, Counters
from ..._core.finding import Check, Finding
from ..._core.record import Record
from ..._core.repair import CONFIGURE, NO_REPAIR, REBOOT, SERVICE
from ..._core.subject import gpu_subject
from ..._core.threshold import Limits
from ..._core.units import format_duration, plural
from ..._hardware.pci.links import Hop, hop_name
from ..._loads.record import DIRECTIONS, Direction
from ..._rules.controller_checks import GROWTH
from ..._rules.expectations import EXPECTED_PCIE_GEN, EXPECTED_PCIE_WIDTH, unexpected_link
from ..._rules.pcie_errors import (
    ERRORS_FAIL,
    ERRORS_WARN,
    MAX_UNCORRECTABLE,
    RESEAT,
    RESEAT_UPLINK,
    PcieErrorChecks,
    errors_allowed_per_min,
)
from . import metrics
from .metrics import COPY_RATES, rate_to_reach_gbs, why_not_at_line_rate
from .record import PcieGpu, PcieView, pcie_hops

_DIRECTION_IN_WORDS: dict[Direction, str] = {"h2d": "Host-to-device", "d2h": "Device-to-host"}
_TOO_SMALL_A_SLOT = (
    "Check the slot's speed and width in the BIOS, move the GPU to a better slot, or correct the threshold."
)
_ASK_PROVIDER = "Ask the provider what link this machine type has, and state it in expected_pcie_gen and _width."

WIDTH = Check(
    "pcie.width",
    "fail: under load a link has fewer lanes than both ends can do, or than stated; warn in a guest",
    "Lost lanes point to a bad contact, and cut the copy rate by half or more.",
    RESEAT,
    repair=REBOOT,
    thresholds=(EXPECTED_PCIE_WIDTH,),
)
GENERATION = Check(
    "pcie.generation",
    "fail: under load a link is slower than both ends can do, or than stated; warn in a guest",
    "A link that trains down has a poor signal. Idle links do it to save power, so only loaded ones count.",
    "Reboot the node and retest. If it stays, check the slot's speed in the BIOS, and reseat the GPU and its riser.",
    repair=REBOOT,
    thresholds=(EXPECTED_PCIE_GEN,),
)
UNCORRECTABLE = Check(
    "pcie.uncorrectable",
    "fail: a fatal or non-fatal error was counted during the probe",
    "The link lost a packet for good.",
    RESEAT,
    repair=REBOOT,
    thresholds=(MAX_UNCORRECTABLE,),
)
CORRECTABLE = Check(
    "pcie.correctable",
    "warn, then fail: replays or correctable errors come faster than a sound link allows",
    "A marginal link gets worse with heat. A probe shorter than a minute has a full minute's allowance.",
    RESEAT,
    repair=REBOOT,
    thresholds=(ERRORS_WARN, ERRORS_FAIL),
)
CORRUPTION = Check(
    "pcie.corruption",
    "fail: data copied to the GPU and back differs",
    "Jobs get wrong data without notice.",
    "Take the node out of service. Run the memory test and check the host's memory; then swap the riser.",
    repair=SERVICE,
    stops_jobs=True,
)
BANDWIDTH = Check(
    "pcie.bandwidth",
    "warn, then fail: a pinned copy is slow, twice; only warn in a guest with no stated expectation",
    "Sound links reach 67% to 90% of line rate; one that lost a generation or half its lanes cannot pass 48%.",
    "Mend any link finding first. Then check NUMA binding, the IOMMU mode, ACS and the host's memory channels.",
    repair=NO_REPAIR,
    thresholds=(metrics.WARN_PERCENT, metrics.FAIL_PERCENT, metrics.MIN_H2D, metrics.MIN_D2H),
)
STARVED = Check(
    "pcie.starved",
    "warn: with all GPUs copying, this one gets far less of its share than another does",
    "Its socket or uplink is short of bandwidth. Sharing that the PCI tree shows is allowed for.",
    "Check that this GPU's socket has all its memory channels, and compare the BIOS settings with a sound node's.",
    repair=NO_REPAIR,
    thresholds=(metrics.CONCURRENT_WARN_PERCENT,),
)
NOT_PCIE = Check(
    "pcie.not_applicable",
    "skip: the GPU is integrated or attached by NVLink-C2C",
    "Copies do not cross PCIe, so its state says nothing. Stated floors still apply.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
)
NOT_JUDGED = Check(
    "pcie.not_judged",
    "skip: rates are not held against the line rate (pageable, small, shared or encrypted copies, or an unknown link)",
    "Such copies are slow on a sound link. The link and the data are still judged.",
    "None.",
    repair=NO_REPAIR,
    in_place_of=(BANDWIDTH.name, STARVED.name),
)
_ERRORS = PcieErrorChecks(UNCORRECTABLE, CORRECTABLE)
_LINK_CHECKS = {check.name for check in (WIDTH, GENERATION, UNCORRECTABLE, CORRECTABLE, CORRUPTION)}


def _degraded_link(gpu: PcieGpu, hop: Hop, what: Literal["gen", "width"], limits: Limits) -> Finding | None:
    """Compare a hop's generation or width under load with the stated value, or else with what both ends can do."""
    if what == "width":
        check, prefix, capable, stated = WIDTH, "x", hop["capable_width"], limits[EXPECTED_PCIE_WIDTH]
    else:
        check, prefix, capable, stated = GENERATION, "Gen", hop["capable_gen"], limits[EXPECTED_PCIE_GEN]
    actual, expected = hop[what], stated or capable
    if actual is None or expected is None:
        return None
    runs = f"Link {hop_name(hop)} runs at {prefix}{actual} under load"
    is_uplink = hop["downstream"] != gpu["pci_address"]
    if actual >= expected:
        # A link above a PCIe switch serves several GPUs, so it needs all its lanes, whatever expected_pcie_width says.
        if what == "width" and is_uplink and actual < (capable or 0):
            message = f"{runs}; both ends can do x{capable}."
            return check.warn(message, measured=actual, limit=capable, action=RESEAT_UPLINK)
        return None
    if gpu["path_hidden"] and not stated:
        message = f"{runs}; the GPU can do {prefix}{expected}, but a guest cannot see the slot."
        return check.warn(message, measured=actual, limit=expected, action=_ASK_PROVIDER, repair=NO_REPAIR)
    reason = f"{prefix}{expected} is expected" if stated else f"both ends can do {prefix}{expected}"
    if capable and actual >= capable:  # The link has trained to its best, so it would only train the same way again.
        return check.fail(
            f"{runs}; {reason}.", measured=actual, limit=expected, action=_TOO_SMALL_A_SLOT, repair=CONFIGURE
        )
    return check.fail(
        f"{runs}; {reason}.", measured=actual, limit=expected, action=RESEAT_UPLINK if is_uplink else None
    )


def _slow_copy(gpu: PcieGpu, direction: Direction, view: PcieView, limits: Limits) -> Finding | None:
    reading = COPY_RATES[direction].read(gpu, view)
    if not (reading and reading.crossed):
        return None
    (status, floor), rate, expected = reading.crossed, reading.value, reading.nominal
    copies = f"{_DIRECTION_IN_WORDS[direction]} copies run at {rate:.1f} GB/s"
    _, fail_floor, stated = metrics.copy_floors(direction, expected, limits)
    if rate < stated or not expected:
        return BANDWIDTH.fail(f"{copies}; the floor is {stated:g}.", measured=rate, limit=stated)
    message = f"{copies}, {rate / expected:.0%} of the {expected:.1f} GB/s that the link should carry."
    # In a virtual machine the finding only warns, but its `limit` is still the floor that would fail a physical host.
    return BANDWIDTH.finding(status, message, measured=rate, limit=round(fail_floor if rate < fail_floor else floor, 2))


class _Rates(NamedTuple):
    """One GPU's copy rates in one direction, in GB/s."""

    alone: float
    together: float  # while all GPUs copy
    fair: float  # what `together` should be, given how many GPUs share the uplink


def _rates(gpu: PcieGpu, direction: Direction) -> _Rates | None:
    alone = gpu["h2d_gbs"] if direction == "h2d" else gpu["d2h_gbs"]
    together = gpu["concurrent_h2d_gbs"] if direction == "h2d" else gpu["concurrent_d2h_gbs"]
    if not (gpu["tested"] and gpu["fair_share_gbs"] and alone) or together is None:
        return None
    return _Rates(alone, together, min(alone, gpu["fair_share_gbs"]))


def _starved(gpu: PcieGpu, view: PcieView, limits: Limits) -> Finding | None:
    """Warn if, with all GPUs copying, this GPU gets far less of its fair share than the best-served GPU gets."""
    for direction, words in _DIRECTION_IN_WORDS.items():
        rates, all_rates = (
            _rates(gpu, direction),
            [peer_rates for peer in view.peers if (peer_rates := _rates(peer, direction))],
        )
        if not rates or len(all_rates) < 2:
            continue
        best_share = max(min(peer_rates.together / peer_rates.fair, 1) for peer_rates in all_rates)
        floor = best_share * rates.fair * limits[metrics.CONCURRENT_WARN_PERCENT] / 100
        if rates.together < floor:
            message = f"{words} copies fall from {rates.alone:.1f} to {rates.together:.1f} GB/s when all GPUs copy."
            return STARVED.warn(message, measured=rates.together, limit=round(floor, 2))
    return None


def judge_data(gpu: PcieGpu, _view: PcieView, _limits: Limits) -> Iterator[Finding | None]:
    if gpu["corrupt_bytes"]:
        message = f"{plural(gpu['corrupt_bytes'], 'byte')} came back from the GPU changed."
        yield CORRUPTION.fail(message, measured=gpu["corrupt_bytes"], limit=0)


def judge_link(gpu: PcieGpu, view: PcieView, limits: Limits) -> Iterator[Finding | None]:
    if not gpu["hops"]:
        yield from unexpected_link(gpu, limits)
        return
    for hop in pcie_hops(gpu):
        errors = _ERRORS.judge(hop, gpu["pci_address"], gpu["counters"] or {}, gpu["watched_s"] or 0, limits)
        for finding in (_degraded_link(gpu, hop, "width", limits), _degraded_link(gpu, hop, "gen", limits), *errors):
            if finding:
                yield {**finding, "hop": hop_name(hop)}
    expected = rate_to_reach_gbs(gpu, view, limits)
    if gpu["transport"] != "pcie":
        how = "shares the host's memory" if gpu["transport"] == "integrated" else "is attached by NVLink-C2C"
        yield NOT_PCIE.skip(f"The GPU {how}, so its copies do not cross PCIe.")
    elif not expected:
        why = why_not_at_line_rate(gpu, view) or "its speed is unknown"
        yield NOT_JUDGED.skip(f"Copy rates are not held against the link: {why}.")
    yield from (_slow_copy(gpu, direction, view, limits) for direction in DIRECTIONS)
    if expected:
        yield _starved(gpu, view, limits)


def judge(gpu: PcieGpu, view: PcieView, limits: Limits) -> Iterator[Finding | None]:
    yield from judge_data(gpu, view, limits)
    yield from judge_link(gpu, view, limits)


def annotate(gpu: PcieGpu, findings: list[Finding], limits: Limits) -> None:
    """Set the entry's `expected_rate_gbs`, and its `state`, which sums its findings up in one word."""
    gpu["state"] = gpu["expected_rate_gbs"] = None
    if not (hops := pcie_hops(gpu)):
        return
    gpu["expected_rate_gbs"] = metrics.expected_rate_gbs(hops, gpu["path_hidden"], limits)
    checks = {finding["check"] for finding in findings}
    if checks & _LINK_CHECKS:
        gpu["state"] = "LINK_DEGRADED"
    elif gpu["tested"]:
        gpu["state"] = "DEGRADED" if checks & {BANDWIDTH.name, STARVED.name} else "HEALTHY"


def _read_counters(record: Record) -> Iterator[CounterReading]:
    for gpu in cast("list[PcieGpu]", record["gpus"]):
        if gpu["uuid"] and (totals := gpu["counter_totals"]):
            # Tie the counts to both the card and its slot. Either can cause errors, so a moved card starts afresh.
            yield CounterReading(
                gpu_subject(gpu["pci_address"]), gpu["name"], f"{gpu['uuid']} {gpu['pci_address']}", totals
            )


def _judge_growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    """Judge how much the counters of the GPU's own link have grown in the `seconds` since an earlier run."""
    since = f"in the {format_duration(seconds)} since it was last read."
    # The GPU and the kernel's error reporting (AER) may count the same errors, so take the largest count, not the sum.
    count = max(grown.get(name, 0) for name in ("replays", "correctable", "aer_correctable"))
    minutes, warn_per_min, fail_per_min = max(seconds / 60, 1), limits[ERRORS_WARN], limits[ERRORS_FAIL]
    if warn_per_min is None:
        warn_per_min = errors_allowed_per_min(None, None)
    message = f"The PCIe link had {count:,} replays or correctable errors {since}"
    if count > fail_per_min * minutes:
        yield GROWTH.fail(message, measured=count, limit=int(fail_per_min * minutes), action=RESEAT, repair=REBOOT)
    elif count > warn_per_min * minutes:
        yield GROWTH.warn(message, measured=count, limit=int(warn_per_min * minutes), action=RESEAT, repair=REBOOT)
    # Resetting a GPU can also cause uncorrectable errors, so their growth between runs only warns.
    count = max(grown.get(f"{prefix}fatal", 0) + grown.get(f"{prefix}nonfatal", 0) for prefix in ("", "aer_"))
    if count > limits[MAX_UNCORRECTABLE]:
        message = f"The PCIe link had {plural(count, 'uncorrectable error')} {since}"
        yield GROWTH.warn(message, measured=count, limit=limits[MAX_UNCORRECTABLE], action=RESEAT, repair=REBOOT)


COUNTERS = Counters(_read_counters, _judge_growth)
