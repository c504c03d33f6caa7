"""Folds the fleet's findings on links and ports into one for each part that explains them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import cast

from ...module_utils._core.finding import Finding, with_subject, worst
from ...module_utils._core.subject import NODE, Kind, Subject, gpu_subject, link_ends
from ...module_utils._core.units import plural
from ...module_utils._rules.blame import Link, assign_blame, connected_groups
from .._runs.past import Sample
from .._state.samples import Samples

SampleFinding = tuple[Sample, Finding]  # a value, and what is wrong with it

_ACTIONS: dict[Kind, str] = {
    "node": "Retest. If it repeats, check what the links share: the switches, the driver and the BIOS settings.",
    "gpu": "Retest. If it repeats, check this GPU's cooling, reseat it, and swap it with a twin.",
    "link": "Retest. If it repeats, reseat the bridge or the risers between these two GPUs.",
}
_FOR_ALL_PORTS = "Retest. If it repeats, check what the ports share: GPUDirect RDMA, the drivers, ACS and the IOMMU."


def _link(sample: Sample) -> Link:
    return link_ends(str(sample.id))


def _culprits(bad: dict[Link, str | None], compared: list[Sample]) -> Iterator[tuple[Subject, Link]]:
    """`bad` has each link's id. A fault may spoil all of a GPU's links, or only those on one kind of path."""
    paths: dict[tuple[str, str], set[Link]] = defaultdict(set)
    for sample in compared:
        paths[sample.model, sample.platform].add(_link(sample))
    left, blamed_gpus = set(bad), set[str]()
    on_like_paths = (island for links in paths.values() for island in connected_groups(links))
    for alike in (set[Link]().union(*paths.values()), *on_like_paths):
        tested = {link for link in alike if blamed_gpus.isdisjoint(link)}
        blame = assign_blame(left & tested, tested)
        yield from ((NODE, link) for link in blame.node)
        yield from ((gpu_subject(gpu), link) for gpu, links in blame.gpus.items() for link in links)
        left = left.difference(blame.node, *blame.gpus.values())
        blamed_gpus |= blame.gpus.keys()
    for link in sorted(left):  # A pair that is bad both ways goes by the first of its two links.
        yield {"kind": "link", "id": bad[min(link, link[::-1]) if link[::-1] in bad else link]}, link


def _how_far_out(found: SampleFinding) -> float:
    sample, finding = found
    limit = cast(float, finding["limit"])
    return abs(sample.value - limit) / (abs(limit) or 1)


def _folded(culprit: Subject, found: list[SampleFinding]) -> Finding:
    sample, finding = max(found, key=_how_far_out)
    links, message = {_link(each) for each, _ in found}, finding["message"]
    if len(links) > 1:
        extent = {
            "node": f"{plural(len(links), 'link')} are slow, and no one GPU explains them.",
            "gpu": f"Its links with {plural(len({gpu for link in links for gpu in link}) - 1, 'GPU')} are slow.",
            "link": "The pair is slow both ways.",
        }
        message = f"{extent[culprit['kind']]} The worst is {sample.id}: {message}"
    status = worst(each["status"] for _, each in found)
    if bars := [bar for _, each in found for bar in each.get("bars", ())]:
        finding = {**finding, "bars": bars}
    return {**with_subject(culprit, finding), "status": status, "message": message, "action": _ACTIONS[culprit["kind"]]}


def _of_one_host(found: list[SampleFinding], compared: list[Sample]) -> Iterator[Finding]:
    by_culprit: dict[tuple[Kind, str | None], list[SampleFinding]] = defaultdict(list)
    for culprit, link in _culprits({_link(sample): sample.id for sample, _ in found}, compared):
        by_culprit[culprit["kind"], culprit["id"]] += [each for each in found if _link(each[0]) == link]
    return (_folded({"kind": kind, "id": name}, own) for (kind, name), own in by_culprit.items())


def _of_all_ports(found: list[SampleFinding]) -> Finding:
    sample, finding = max(found, key=_how_far_out)
    message = f"All {len(found)} ports are slow. The worst is {sample.id}: {finding['message']}"
    if bars := [bar for _, each in found for bar in each.get("bars", ())]:
        finding = {**finding, "bars": bars}
    status = worst(each["status"] for _, each in found)
    return {**with_subject(NODE, finding), "status": status, "message": message, "action": _FOR_ALL_PORTS}


def _on_ports(found: list[SampleFinding], measured: Mapping[str, Samples]) -> Iterator[tuple[str, Finding]]:
    """Where all of a node's ports are slow, the node is."""
    by_metric: dict[tuple[str, str], list[SampleFinding]] = defaultdict(list)
    for sample, finding in found:
        by_metric[sample.host, sample.metric].append((sample, finding))
    for (host, metric), own in by_metric.items():
        compared = {sample.id for sample in measured[host].values if (sample.kind, sample.metric) == ("port", metric)}
        if len(compared) > 1 and compared == {sample.id for sample, _ in own}:
            yield host, _of_all_ports(own)
        else:
            yield from ((host, finding) for _, finding in own)


def blame_common_parts(found: list[SampleFinding], measured: Mapping[str, Samples]) -> list[tuple[str, Finding]]:
    """Findings on other subjects than links and ports stay as they are."""
    on_links: dict[str, list[SampleFinding]] = defaultdict(list)
    for sample, finding in found:
        if sample.kind == "link":
            on_links[sample.host].append((sample, finding))
    folded = [
        (host, finding)
        for host, own in on_links.items()
        for finding in _of_one_host(own, [sample for sample in measured[host].values if sample.kind == "link"])
    ]
    folded += _on_ports([each for each in found if each[0].kind == "port"], measured)
    return [(sample.host, finding) for sample, finding in found if sample.kind not in ("link", "port")] + folded
