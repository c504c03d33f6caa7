"""Rules for the peer-to-peer probe: each GPU's error counters, and one finding for each part that has bad links."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, cast

from ..._core.finding import Check, Finding, JointFinding, severity, with_subject
from ..._core.metric import Reading
from ..._core.problem import ECC_FAULT, FAULT, declare_problem
from ..._core.record import Record, View, entries_of
from ..._core.repair import ANY_STEP, CONFIGURE, NO_REPAIR, REBOOT, RESET, SERVICE
from ..._core.subject import NODE, Subject, gpu_subject, link_ends, link_id
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._rules.blame import Link
from ..._rules.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE, RESEAT, PcieErrorChecks
from .culprits import find_culprits
from .metrics import (
    LATENCY,
    LINK_METRICS,
    NVLINK_ERRORS_FAIL,
    ONE_WAY,
    RATE_THRESHOLDS,
    link_limits_of,
    path_in_words,
    why_not_judged,
)
from .record import FailureKind, GpuView, LinkFailure, LinkView, Means, P2pGpu, P2pLink, P2pNode, pair_of

RESEAT_NVLINK = "Reset the GPUs, restart the fabric manager and retest. If it stays, reseat the GPU or its bridges."
CHECK_ACS = (
    "On a physical host, turn ACS off on the PCIe switches and set the IOMMU to passthrough (iommu=pt), then retest. "
    "A guest needs ACS: ask the provider."
)

BANDWIDTH = Check(
    "p2p.bandwidth",
    "warn, then fail: copies between GPUs are slow, also alone, for their line rate or beside the node's like pairs; "
    "warn: their latency is three times that of like pairs",
    "Jobs that span GPUs run at the pace of the slowest pair. Sound NVLinks reach 76% to 92% of their line rate.",
    "Mend any PCIe link finding first. Then check ACS and the IOMMU mode, and reseat the GPUs and their risers.",
    repair=NO_REPAIR,
    thresholds=RATE_THRESHOLDS,
)
HUNG = Check(
    "p2p.hung",
    "fail: two GPUs say that they have peer access, and a copy between them never ends",
    "Jobs that span these GPUs hang too. ACS or a translating IOMMU can swallow peer traffic.",
    f"{CHECK_ACS} On NVLink, reset the GPUs and restart the fabric manager.",
    repair=RESET,
    waivable=False,
)
NO_DATA = Check(
    "p2p.no_data",
    "fail: two GPUs say that they have peer access, and a copy between them delivers nothing",
    "Jobs go on with stale data. ACS or a translating IOMMU can drop peer traffic without an error.",
    f"{CHECK_ACS} On NVLink, take the node out of service.",
    repair=CONFIGURE,
    waivable=False,
)
CORRUPTION = Check(
    "p2p.corruption",
    "fail: data arrives at another GPU changed, or a third GPU's data arrives",
    "Jobs get wrong data without notice.",
    "Take the node out of service. Run the memory test; if it passes, reseat the GPUs and their bridges or risers.",
    repair=SERVICE,
    waivable=False,
    stops_jobs=True,
)
COPY_FAULT = Check(
    "p2p.fault",
    "fail: a copy between GPUs ends in a device error; error: it ends the worker in another way",
    "The same copy runs cleanly between sound GPUs.",
    "Read the kernel log for Xids and IOMMU faults, reset the GPUs and retest. If it stays, reseat them.",
    repair=RESET,
    waivable=False,
)
INTERRUPTED = Check(
    "p2p.interrupted",
    "warn: a worker crashed or hung, and a new one did the same work; fail if a device error ended it",
    "Trouble that comes and goes will meet users' jobs too. Nothing shows which GPU caused it.",
    "Read the kernel log for Xids, and retest at the soak level.",
    repair=RESET,
)
NO_ACCESS = Check(
    "p2p.no_access",
    "fail: two GPUs have no peer access, though NVLinks join them or NVSwitches their twins, and no MIG, vGPU or "
    "confidential computing explains it",
    "Their data takes the slow way through the host.",
    "Restart the fabric manager and read its log. Check that the driver's options do not turn peer access off.",
    repair=ANY_STEP,
)
NVLINK_ERRORS = Check(
    "p2p.nvlink_errors",
    "warn: NVLink replays or bad packets during the probe; fail: a recovery, an integrity error, or errors past the "
    "threshold",
    "A marginal link stalls or kills jobs that span GPUs.",
    RESEAT_NVLINK,
    repair=RESET,
    thresholds=(NVLINK_ERRORS_FAIL,),
)
PCIE_ERRORS = Check(
    "p2p.pcie_errors",
    "as pcie.correctable and pcie.uncorrectable, for errors on a GPU's PCIe path during peer copies",
    "Peer traffic loads the path in other ways than copies to the host do.",
    RESEAT,
    repair=REBOOT,
    thresholds=(ERRORS_WARN, ERRORS_FAIL, MAX_UNCORRECTABLE),
)
NO_PEER = Check(
    "p2p.no_peer",
    "skip: the GPU has peer access to no other",
    "Many sound cards have none. Their data passes through the host, which the PCIe probe tests.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
    in_place_of=tuple(check.name for check in (BANDWIDTH, HUNG, NO_DATA, CORRUPTION, COPY_FAULT)),
)
NOT_JUDGED = Check(
    "p2p.not_judged",
    "skip: rates are not judged (small, shared or encrypted copies, or nothing to compare them with)",
    "Such copies can be slow on a sound link. The data is still verified.",
    "None.",
    repair=NO_REPAIR,
    in_place_of=(BANDWIDTH.name,),
)
SELF_CHECK = declare_problem(
    "p2p.self_check", "error", "a byte that was spoiled on purpose was not counted exactly",
    "A test that cannot see a fault proves nothing.",
    "Run the memory test, and retest. If it happens again, suspect the GPU or its driver.",
    repair=NO_REPAIR,
)  # fmt: skip
UNFINISHED = declare_problem(
    "p2p.unfinished", "error", "some pairs of GPUs were not tested, as time ran out or workers kept failing",
    "Nothing is known about what was not tested.",
    "Mend the other findings first, and retest. If you set timeout, check that it leaves room for the work.",
    repair=NO_REPAIR,
)  # fmt: skip


_PCIE_ERRORS = PcieErrorChecks(PCIE_ERRORS, PCIE_ERRORS)
_SERIOUS_ERRORS = {
    "failed_recoveries": "failed retraining",
    "recoveries": "retraining",
    "integrity_errors": "integrity error",
}
_CORRECTED_ERRORS = {"replays": "replay", "receive_errors": "bad packet", "crc_errors": "CRC error"}


def _nvlink_errors(counts: dict[str, int], watched_s: float, limits: Limits) -> Finding | None:
    """Judge the NVLink errors during the probe. `counts` has only the counters that grew."""

    def message(name: str, words: dict[str, str]) -> str:
        return f"The GPU's NVLinks had {plural(counts[name], words[name])} in {watched_s:.0f} s."

    for name in _SERIOUS_ERRORS:
        if name in counts:
            return NVLINK_ERRORS.fail(message(name, _SERIOUS_ERRORS), measured=counts[name], limit=0)
    commonest_first = sorted((name for name in _CORRECTED_ERRORS if name in counts), key=lambda name: -counts[name])
    if commonest_first:
        name, limit = commonest_first[0], limits[NVLINK_ERRORS_FAIL]
        per_s = round(counts[name] / max(watched_s, 1), 1)
        if per_s > limit:
            return NVLINK_ERRORS.fail(message(name, _CORRECTED_ERRORS), measured=per_s, limit=limit)
    for name in commonest_first:
        if name != "crc_errors":  # Even a healthy link has a CRC error now and then.
            return NVLINK_ERRORS.warn(message(name, _CORRECTED_ERRORS), measured=counts[name], limit=0)
    return None


def judge_gpu(gpu: P2pGpu, view: GpuView, limits: Limits) -> Iterator[Finding | None]:
    address, watched_s = gpu["pci_address"], gpu["watched_s"] or 0
    yield _nvlink_errors(gpu["nvlink_errors"] or {}, watched_s, limits)
    for hop in gpu["pcie_hops"] or ():
        yield from _PCIE_ERRORS.judge(hop, address, gpu["pcie_counters"] or {}, watched_s, limits)
    if not gpu["tested"]:
        return
    links = [
        link for link in cast("list[P2pLink]", entries_of(view.record, "link")) if address in link_ends(link["id"])
    ]
    shared = all(link["shared"] for link in links)
    if not links:
        yield NO_PEER.skip("The GPU has peer access to no other.")
    elif why := why_not_judged(shared, view.parameters, view.node["confidential_computing"]):
        yield NOT_JUDGED.skip(f"Its rates are not judged: {why}.")


_MEANS_IN_WORDS: dict[Means, str] = {
    "copy_engine": "a copy",
    "kernel_stores": "a kernel's stores",
    "kernel_loads": "a kernel's loads",
}
_WORST_FIRST: tuple[FailureKind, ...] = (
    "wrong_sender", "corrupt", "nothing_arrived", "hung", "device_error", "no_access", "crashed"
)  # fmt: skip
DEVICE_ERRORS = (FAULT.name, ECC_FAULT.name)


def _link_subject(link: Link) -> Subject:
    return {"kind": "link", "id": link_id(*link)}


def _from_and_to(link: P2pLink) -> str:
    source, target = link_ends(link["id"])
    return f"from {source} to {target} ({path_in_words(link)})"


def _acs_and_iommu_hint(link: P2pLink, record: Record) -> str:
    """Return sentences on ACS and the IOMMU, the usual reasons why copies over PCIe hang or vanish."""
    if link["nvlinks"]:
        return ""
    gpus = [gpu for gpu in cast("list[P2pGpu]", record["gpus"]) if gpu["pci_address"] in link_ends(link["id"])]
    ports = sorted({port for gpu in gpus for port in gpu["acs_redirect_at"] or ()})
    words = " ACS or the IOMMU is the likely cause."
    if ports:
        words += f" ACS redirects peer traffic at {', '.join(ports)}."
    if any((gpu["iommu_mode"] or "").startswith("DMA") for gpu in gpus):
        words += " The IOMMU translates addresses."
    return words


def _broken_link(link: P2pLink, failure: LinkFailure, record: Record) -> Finding:
    where, kind = _from_and_to(link), failure["kind"]
    what = f"{_MEANS_IN_WORDS[failure.get('means', 'copy_engine')]} {where}"
    if kind == "no_access":
        return NO_ACCESS.fail(f"There is no peer access {where}.")
    if kind == "hung":
        return HUNG.fail(f"Peer access is on, but {what} never ended.{_acs_and_iommu_hint(link, record)}")
    if kind == "nothing_arrived":
        return NO_DATA.fail(f"Peer access is on, but {what} delivered nothing.{_acs_and_iommu_hint(link, record)}")
    if kind in ("device_error", "crashed"):
        message = f"Copies {where} ended the worker: {failure['message']}"
        return COPY_FAULT.fail(message) if kind == "device_error" else COPY_FAULT.error(message, repair=NO_REPAIR)
    wrong = failure["wrong_bytes"]
    seen = f"The data of {failure['sender']} arrived" if kind == "wrong_sender" else f"{plural(wrong, 'byte')} changed"
    return CORRUPTION.fail(f"{seen} in {what}.", measured=wrong, limit=0)


def _slow_link(link: P2pLink, reading: Reading, view: LinkView) -> Finding:
    assert reading.crossed
    (status, bound), metric = reading.crossed, reading.metric
    message = f"{metric.label} {_from_and_to(link)} is {metric.worded(reading.value)}"
    if reading.nominal:
        message += f", {reading.value / reading.nominal:.0%} of the line rate"
    if usual := link_limits_of(view).usual(link, metric.key):
        message += f"; like pairs have {usual:,.1f}"
    message += f". The {'limit' if metric is LATENCY else 'floor'} is {bound:,g}."
    action = RESEAT_NVLINK if link["nvlinks"] else None
    return BANDWIDTH.finding(status, message, measured=reading.value, limit=bound, action=action)


def _worst_reading(link: P2pLink, view: LinkView) -> Reading | None:
    """Return the link's rate or latency that is worst against its limits (fail before warn), or None if all pass."""
    crossed = [reading for metric in LINK_METRICS if (reading := metric.read(link, view)) and reading.crossed]
    return min(crossed, key=lambda reading: severity(reading.status or "pass"), default=None)


def _findings_by_culprit(
    findings: dict[Link, Finding],
    tested: dict[Link, P2pLink],
    worst_first: Callable[[Link], tuple[float, ...]],
    state: Literal["broken", "slow"],
) -> Iterator[JointFinding]:
    """Yield one finding for each culprit (the node, a GPU or a pair), taken from its worst link.

    Its other bad links get no finding of their own. If `state` is "broken", its good links get the status skip too.
    """

    def joint(subject: Subject | None, bad: list[Link], explained: list[Link], prefix: str = "") -> JointFinding:
        worst = min(bad, key=worst_first)
        finding: Finding = {**findings[worst], "message": prefix + findings[worst]["message"]}
        stands_for = [_link_subject(link) for link in explained]
        if subject == NODE:
            stands_for += [gpu_subject(gpu) for gpu in {gpu for link in explained for gpu in link}]
        return JointFinding(with_subject(subject or _link_subject(worst), finding), stands_for)

    def pairs(links: list[Link]) -> int:
        return len(set(map(pair_of, links)))

    culprits = find_culprits(findings, tested)
    if bad := culprits.node:
        yield joint(NODE, bad, bad, f"{pairs(bad)} of the {pairs(list(tested))} pairs of GPUs tested are {state}. ")
    for gpu, bad in culprits.gpus.items():
        gpu_links = [link for link in tested if gpu in link]
        prefix = f"Its links with {pairs(bad)} of {pairs(gpu_links)} peers are {state}. "
        yield joint(gpu_subject(gpu), bad, gpu_links if state == "broken" else bad, prefix)
    for pair, bad in culprits.pairs.items():
        yield joint(None, bad, [pair, (pair[1], pair[0])] if state == "broken" else bad)


def _interruption(node: P2pNode) -> Iterator[JointFinding]:
    if problem := node.get("interruption"):
        message = f"A worker ended early, and no GPU or pair was found to cause it: {problem['message']}"
        yield JointFinding(INTERRUPTED.finding("fail" if problem["check"] in DEVICE_ERRORS else "warn", message))


def judge_together(record: Record) -> Iterator[JointFinding]:
    """Blame the broken links first, and then the slow links that no broken part explains."""
    view: LinkView = View(record, "link")
    links = {link_ends(link["id"]): link for link in view.peers}
    failures = {ends: failure for ends, link in links.items() if (failure := link["fault"])}
    broken = {ends: _broken_link(links[ends], failure, record) for ends, failure in failures.items()}
    broken_parts = list(
        _findings_by_culprit(broken, links, lambda link: (_WORST_FIRST.index(failures[link]["kind"]),), "broken")
    )
    yield from broken_parts

    explained = {subject["id"] for joint in broken_parts for subject in joint.stands_for}
    rated = {ends: link for ends, link in links.items() if link["id"] not in explained and link["bounds"]}
    readings = {ends: reading for ends, link in rated.items() if (reading := _worst_reading(link, view))}
    slow = {ends: _slow_link(links[ends], reading, view) for ends, reading in readings.items()}

    def slowest_first(link: Link) -> tuple[float, ...]:
        return severity(slow[link]["status"]), readings[link].metric is not ONE_WAY, links[link]["p2p_gbs"] or 0

    yield from _findings_by_culprit(slow, rated, slowest_first, "slow")
    if any(link["p2p_gbs"] and not link["bounds"] for link in view.peers):
        yield JointFinding(NOT_JUDGED.skip("The rates of some pairs of GPUs are not judged."))
    yield from _interruption(cast(P2pNode, record["node"]))


def judge_link(link: P2pLink, view: LinkView, limits: Limits) -> Iterator[Finding]:
    if link["p2p_gbs"] and (why := link_limits_of(view).why_not_judged(link, limits)):
        yield NOT_JUDGED.skip(f"The rate is not judged: {why}.")
