"""Rules that hold for every probe: the number of GPUs, parts that were not tested, and memory errors under load."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding, Status
from .._core.input import parse_integer
from .._core.repair import CONFIGURE, NO_REPAIR, REBOOT, RESET, SERVICE
from .._core.subject import Subject, kind_noun
from .._core.telemetry import MemoryErrors, MemoryErrorsUnderLoad
from .._core.threshold import Limits, Threshold
from .._core.units import plural

EXPECTED_GPU_COUNT: Threshold[int | None] = Threshold(
    "expected_gpu_count", parse_integer, None, "GPUs that the node must have."
)
MAX_NEW_CORRECTED = Threshold(
    "max_new_corrected_ecc", parse_integer, 100, "Corrected ECC errors in one probe; fewer only warn."
)

COUNT = Check(
    "gpu.count",
    "fail: the number of GPUs differs from the one stated",
    "A GPU that is off the bus leaves no other trace.",
    "Reboot or power-cycle the node. If a GPU stays missing, reseat it. Or correct expected_gpu_count.",
    repair=REBOOT,
    thresholds=(EXPECTED_GPU_COUNT,),
)
UNTESTED = Check(
    "coverage.untested",
    "warn: a requested load probe did not run on a GPU",
    "What was not tested must not look as if it passed.",
    "Name the GPU in gpus, see that a GPU under MIG has instances, and retest outside check mode.",
    repair=NO_REPAIR,
    waivable=False,
)
SKIPPED = Check(
    "probe.skipped",
    "skip: the node has nothing for the probe to test; check mode; or no NVIDIA GPU under allow_cpu",
    "The record says why it holds no measurements.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
)
NEW_UNCORRECTED = Check(
    "ecc.new_uncorrectable",
    "fail: an uncorrectable ECC error appeared under load",
    "Memory lost data beyond what ECC can repair.",
    "Reset the GPU so that the row is remapped, then retest. If it happens again, it is a candidate for return.",
    repair=RESET,
    stops_jobs=True,
)
NEW_CORRECTED = Check(
    "ecc.new_corrected",
    "warn: corrected ECC errors or row remaps appeared under load; fail past the threshold",
    "With ECC on, a weak cell passes every pattern and shows only in the counters.",
    "Retest with the full memory suite. If the count keeps growing, the GPU is a candidate for return.",
    repair=NO_REPAIR,
    thresholds=(MAX_NEW_CORRECTED,),
)
REMAP_PENDING = Check(
    "memory.remap_pending",
    "fail: a row remap or a page retirement waits for a reset",
    "The bad memory stays in use until then.",
    "Reset the GPU or reboot the node, then retest.",
    repair=RESET,
)
REMAP_FAILED = Check(
    "memory.remap_failed",
    "fail: the GPU could not remap a bad row",
    "It has no spare rows left in that bank.",
    "Take the GPU out of service: it is a candidate for return.",
    repair=SERVICE,
)


def wrong_count(count: int, limits: Limits) -> Finding | None:
    expected = limits[EXPECTED_GPU_COUNT]
    if expected is None or count == expected:
        return None
    message = f"The node has {plural(count, 'GPU')}; {expected} are expected."
    if count > expected:
        return COUNT.fail(
            message, measured=count, limit=expected, action="Correct expected_gpu_count.", repair=CONFIGURE
        )
    return COUNT.fail(message, measured=count, limit=expected)


def untested_finding(probe: str, why: str, subject: Subject) -> Finding:
    message = f"The {probe} probe did not run on this {kind_noun(subject['kind'])}: {why}."
    action = None
    if subject["kind"] not in ("gpu", "instance"):  # The check's default advice is about GPUs.
        action = "Mend what kept the probe from running, and retest outside check mode."
    return UNTESTED.warn(message, subject=subject, action=action)


def row_remaps(ecc: MemoryErrors) -> Iterator[Finding]:
    if ecc["remap_failed"]:
        yield REMAP_FAILED.fail("A row remap failed.")
    elif ecc["remap_pending"]:
        yield REMAP_PENDING.fail("A row remap is pending.")


def memory_errors_under_load(ecc: MemoryErrorsUnderLoad | None, limits: Limits) -> Iterator[Finding]:
    if not ecc:
        return
    if count := ecc["new_uncorrected"] or ecc["new_uncorrected_rows"]:
        yield NEW_UNCORRECTED.fail(f"{plural(count, 'uncorrectable ECC error')} under load.", measured=count, limit=0)
    if count := ecc["new_corrected"] or ecc["new_corrected_rows"]:
        limit = limits[MAX_NEW_CORRECTED]
        status: Status = "fail" if count > limit else "warn"
        message = f"{plural(count, 'corrected ECC error')} under load."
        yield NEW_CORRECTED.finding(status, message, measured=count, limit=limit)
    yield from row_remaps(ecc)
