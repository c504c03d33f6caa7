"""From a node's broken and slow links to one finding for each part that is to blame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import cast

from ..._core.finding import Finding, JointFinding, severity, with_subject
from ..._core.metric import Reading
from ..._core.problem import ECC_FAULT, FAULT
from ..._core.record import Record, View
from ..._core.subject import NODE, Subject, gpu_subject, link_ends, link_id
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._judging.blame import Link
from . import checks
from .culprits import find_culprits
from .metrics import LATENCY, LINK_METRICS, ONE_WAY, path_in_words, yardstick_of
from .record import Fault, FaultKind, LinkView, Means, P2pGpu, P2pLink, P2pNode, pair_of

_MEANS: dict[Means, str] = {
    "copy_engine": "a copy",
    "kernel_stores": "a kernel's stores",
    "kernel_loads": "a kernel's loads",
}
_GRAVEST_FIRST: tuple[FaultKind, ...] = (
    "wrong_sender", "corrupt", "nothing_arrived", "hung", "device_error", "no_access", "crashed"
)  # fmt: skip
DEVICE_ERRORS = (FAULT.name, ECC_FAULT.name)


def _link_subject(link: Link) -> Subject:
    return {"kind": "link", "id": link_id(*link)}


def _from_and_to(link: P2pLink) -> str:
    source, target = link_ends(link["id"])
    return f"from {source} to {target} ({path_in_words(link)})"


def _acs_and_iommu(link: P2pLink, record: Record) -> str:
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


def _broken(link: P2pLink, fault: Fault, record: Record) -> Finding:
    where, kind = _from_and_to(link), fault["kind"]
    what = f"{_MEANS[fault.get('means', 'copy_engine')]} {where}"
    if kind == "no_access":
        return checks.NO_ACCESS.fail(f"There is no peer access {where}.")
    if kind == "hung":
        return checks.HUNG.fail(f"Peer access is on, but {what} never ended.{_acs_and_iommu(link, record)}")
    if kind == "nothing_arrived":
        return checks.NO_DATA.fail(f"Peer access is on, but {what} delivered nothing.{_acs_and_iommu(link, record)}")
    if kind in ("device_error", "crashed"):
        message = f"Copies {where} ended the worker: {fault['message']}"
        return checks.FAULT.finding("fail" if kind == "device_error" else "error", message)
    wrong = fault["wrong_bytes"]
    seen = f"The data of {fault['sender']} arrived" if kind == "wrong_sender" else f"{plural(wrong, 'byte')} changed"
    return checks.CORRUPTION.fail(f"{seen} in {what}.", measured=wrong, limit=0)


def _slow(link: P2pLink, reading: Reading, view: LinkView) -> Finding:
    assert reading.crossed
    (status, bound), metric = reading.crossed, reading.metric
    message = f"{metric.label} {_from_and_to(link)} is {metric.worded(reading.value)}"
    if reading.nominal:
        message += f", {reading.value / reading.nominal:.0%} of the line rate"
    if usual := yardstick_of(view).usual(link, metric.key):
        message += f"; like pairs have {usual:,.1f}"
    message += f". The {'limit' if metric is LATENCY else 'floor'} is {bound:,g}."
    action = checks.RESEAT_NVLINK if link["nvlinks"] else None
    return checks.BANDWIDTH.finding(status, message, measured=reading.value, limit=bound, action=action)


def _worst_crossing(link: P2pLink, view: LinkView) -> Reading | None:
    crossed = [reading for metric in LINK_METRICS if (reading := metric.read(link, view)) and reading.crossed]
    return min(crossed, key=lambda reading: severity(reading.status or "pass"), default=None)


def _blamed(
    found: dict[Link, Finding], tested: dict[Link, P2pLink], gravity: Callable[[Link], tuple[float, ...]], state: str
) -> Iterator[JointFinding]:
    """Each culprit gets the finding of its worst link. That stands for all that the culprit casts doubt on."""

    def joint(subject: Subject | None, bad: list[Link], doubted: list[Link], lead: str = "") -> JointFinding:
        worst = min(bad, key=gravity)
        finding: Finding = {**found[worst], "message": lead + found[worst]["message"]}
        gpus = [gpu_subject(gpu) for gpu in {gpu for link in doubted for gpu in link}] if subject == NODE else []
        return JointFinding(
            with_subject(subject or _link_subject(worst), finding), [*map(_link_subject, doubted), *gpus]
        )

    def pairs(links: list[Link]) -> int:
        return len(set(map(pair_of, links)))

    culprits = find_culprits(found, tested)
    if bad := culprits.node:
        yield joint(NODE, bad, bad, f"{pairs(bad)} of the {pairs(list(tested))} pairs of GPUs tested are {state}. ")
    for gpu, bad in culprits.gpus.items():
        own = [link for link in tested if gpu in link]
        doubted = own if state == "broken" else bad
        yield joint(gpu_subject(gpu), bad, doubted, f"Its links with {pairs(bad)} of {pairs(own)} peers are {state}. ")
    for pair, bad in culprits.pairs.items():
        yield joint(None, bad, [pair, (pair[1], pair[0])] if state == "broken" else bad)


def _interruption(node: P2pNode) -> Iterator[JointFinding]:
    if why := node.get("interruption"):
        message = f"A worker ended early, and no GPU or pair was found to cause it: {why['message']}"
        yield JointFinding(checks.INTERRUPTED.finding("fail" if why["check"] in DEVICE_ERRORS else "warn", message))


def judge_together(record: Record) -> Iterator[JointFinding]:
    view: LinkView = View(record, "link")
    links = {link_ends(link["id"]): link for link in view.peers}
    faults = {ends: fault for ends, link in links.items() if (fault := link["fault"])}
    broken = {ends: _broken(links[ends], fault, record) for ends, fault in faults.items()}
    told = list(_blamed(broken, links, lambda link: (_GRAVEST_FIRST.index(faults[link]["kind"]),), "broken"))
    yield from told

    explained = {subject["id"] for joint in told for subject in joint.stands_for}
    rated = {ends: link for ends, link in links.items() if link["id"] not in explained and link["bounds"]}
    readings = {ends: reading for ends, link in rated.items() if (reading := _worst_crossing(link, view))}
    slow = {ends: _slow(links[ends], reading, view) for ends, reading in readings.items()}

    def gravity(link: Link) -> tuple[float, ...]:
        return severity(slow[link]["status"]), readings[link].metric is not ONE_WAY, links[link]["p2p_gbs"] or 0

    yield from _blamed(slow, rated, gravity, "slow")
    if any(link["p2p_gbs"] and not link["bounds"] for link in view.peers):
        yield JointFinding(checks.NOT_JUDGED.skip("The rates of some pairs of GPUs are not judged."))
    yield from _interruption(cast(P2pNode, record["node"]))


def judge_link(link: P2pLink, view: LinkView, limits: Limits) -> Iterator[Finding]:
    if link["p2p_gbs"] and (why := yardstick_of(view).why_not_judged(link, limits)):
        yield checks.NOT_JUDGED.skip(f"The rate is not judged: {why}.")
