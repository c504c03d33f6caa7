"""Rules for unified memory: first whether managed memory works, then whether CUPTI can trace it."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.repair import ANY_STEP, NO_REPAIR, SERVICE
from ..._core.threshold import Limits
from ..._hardware.compute import ApiCall
from .record import UvmGpu, UvmView

# Result codes of CUPTI and CUDA.
_CUPTI_UNSUPPORTED = (*range(27, 32), 33, *range(41, 46))
_CUPTI_PRIVILEGES = (35, 40)
_CUPTI_IN_USE = 39
_CUDA_NOT_SUPPORTED = 801

BROKEN = Check(
    "uvm.broken",
    "fail: a managed-memory call failed, or the data did not survive the round trip",
    "Programs that use managed memory crash or get wrong data.",
    "Reload the nvidia_uvm module, reset the GPU or reboot, then retest.",
    repair=ANY_STEP,
    stops_jobs=True,
)
UNSUPPORTED = Check(
    "uvm.unsupported",
    "skip: this platform has no managed memory, or CUPTI cannot trace it here",
    "That is by design under vGPU, MPS, MIG, WSL and confidential computing. The data is checked where it can be.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
)
NOT_TRACED = Check(
    "uvm.not_traced",
    "warn: cupti-python is absent or broken, so only the data was checked; skip where it has no wheel",
    "Migrations and faults were not counted. There is no wheel for some Pythons and processors.",
    "To count events, install cupti-python in the workers' environment.",
    repair=NO_REPAIR,
)
PRIVILEGES = Check(
    "uvm.privileges",
    "warn: CUPTI refused this user",
    "Users' profilers will be refused too.",
    "Run with become, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0.",
    repair=NO_REPAIR,
)
TRACING = Check(
    "uvm.tracing",
    "warn: a CUPTI call failed for another reason",
    "Users' profilers may not work on this node.",
    "Stop any other profiler, check that CUPTI suits the driver, and retest.",
    repair=NO_REPAIR,
)
SILENT = Check(
    "uvm.silent",
    "warn: tracing was on, but a discrete GPU gave no events",
    "Pages must migrate there. On a coherent platform they need not, and silence passes.",
    "Check that CUPTI suits the driver, reload the nvidia_uvm module, and retest.",
    repair=NO_REPAIR,
)
ACCOUNTING = Check(
    "uvm.accounting",
    "warn: on a discrete GPU fewer bytes were seen to migrate than were touched, or records were dropped",
    "Profiles taken on this node will miss events.",
    "Retest on the idle node. If it repeats, check that CUPTI suits the driver.",
    repair=NO_REPAIR,
)
EVENT_TIMES = Check(
    "uvm.event_times",
    "skip: GB10 with CUDA 13.1",
    "That release is reported to mistime events on this chip.",
    "Use CUDA 13.0 where event times matter.",
    repair=NO_REPAIR,
)
_DIAGNOSES = {
    BROKEN.name: "broken",
    UNSUPPORTED.name: "unsupported",
    NOT_TRACED.name: "not_traced",
    PRIVILEGES.name: "no_privileges",
    TRACING.name: "tracing_failed",
}


def _failed_step(gpu: UvmGpu, api: str) -> ApiCall | None:
    return next((step for step in gpu["steps"] or () if step["api"] == api and step["code"]), None)


def _step_in_words(step: ApiCall) -> str:
    return f"step {step['name']} gave {step['api'].upper()} result {step['code']} ({step['error']})"


def _managed_memory_problem(gpu: UvmGpu) -> Finding | None:
    step = _failed_step(gpu, "cuda")
    if gpu["data_intact"] is False:
        return BROKEN.fail(
            "Data in managed memory did not survive the trip to the GPU and back.",
            action="Take the node out of service, and run the memory test and the PCIe test to find the part.",
            repair=SERVICE,
        )
    if not (gpu["attributes"] and gpu["attributes"]["managed_memory"]):
        return UNSUPPORTED.skip("This GPU offers no managed memory.")
    if step and step["code"] != _CUDA_NOT_SUPPORTED:
        return BROKEN.fail(f"Managed memory does not work: {_step_in_words(step)}.", measured=step["code"])
    if step and not gpu["data_intact"]:
        return UNSUPPORTED.skip(f"This GPU offers no managed memory: {_step_in_words(step)}.")
    return None


def _tracing_problem(gpu: UvmGpu, view: UvmView) -> Finding | None:
    if view.node["confidential_computing"]:
        return UNSUPPORTED.skip("The data survived, but CUPTI cannot trace under confidential computing.")
    if gpu["cupti_absent_because"]:
        message = f"The data survived, but events were not traced: {gpu['cupti_absent_because']}."
        return NOT_TRACED.warn(message) if gpu["cupti_expected"] else NOT_TRACED.skip(message)
    step = _failed_step(gpu, "cupti")
    if step is None or gpu["records"]:
        return None
    if step["code"] in _CUPTI_UNSUPPORTED:
        return UNSUPPORTED.skip(f"The data survived, but CUPTI cannot trace it here: {_step_in_words(step)}.")
    if step["code"] in _CUPTI_PRIVILEGES:
        return PRIVILEGES.warn(f"This user may not trace the GPU: {_step_in_words(step)}.", measured=step["code"])
    cause = "Another profiler holds CUPTI" if step["code"] == _CUPTI_IN_USE else "Tracing failed"
    return TRACING.warn(f"{cause}: {_step_in_words(step)}.", measured=step["code"])


def _missing_events(gpu: UvmGpu) -> Finding | None:
    if gpu["platform"] == "coherent":
        return None
    if not gpu["records"]:
        return SILENT.warn("Tracing was on, but no unified-memory event arrived.", measured=0)
    seen, touched = min(gpu["h2d_bytes"] or 0, gpu["d2h_bytes"] or 0), gpu["touched_bytes"] or 0
    if seen >= touched and not gpu["dropped_records"]:
        return None
    message = (
        f"Of {touched:,} bytes touched, CUPTI saw {gpu['h2d_bytes']:,} go to the GPU and {gpu['d2h_bytes']:,} return; "
        f"it dropped {gpu['dropped_records'] or 0} records."
    )
    return ACCOUNTING.warn(message, measured=seen, limit=touched)


def _first_problem(gpu: UvmGpu, view: UvmView) -> Finding | None:
    """Return only the first problem, because tracing needs managed memory, and events need tracing."""
    if finding := _managed_memory_problem(gpu):
        return finding
    if not gpu["tested"]:
        return None
    if finding := _tracing_problem(gpu, view):
        return finding
    return _missing_events(gpu)


def judge(gpu: UvmGpu, view: UvmView, _limits: Limits) -> Iterator[Finding | None]:
    if gpu["attributes"] is None:
        return
    yield _first_problem(gpu, view)
    if "GB10" in (gpu["name"] or "").split() and view.node["cuda_version"] == "13.1":
        yield EVENT_TIMES.skip("Event times are unreliable on GB10 with CUDA 13.1; counts and bytes are not affected.")


def annotate(gpu: UvmGpu, findings: list[Finding], _limits: Limits) -> None:
    """Set the entry's `diagnosis`: one word for its problem or, with none, for whether CUPTI delivered events."""
    diagnoses = [_DIAGNOSES[finding["check"]] for finding in findings if finding["check"] in _DIAGNOSES]
    if diagnoses:
        gpu["diagnosis"] = diagnoses[0]
    elif gpu["tested"]:
        gpu["diagnosis"] = "events_flow" if gpu["records"] else "silent"
    else:
        gpu["diagnosis"] = None
