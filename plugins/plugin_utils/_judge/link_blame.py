"""Joins the findings on slow links and ports into one finding for each part that explains them.

A bad GPU makes all of its links slow. The user then needs one finding about that GPU, and not one for each link.
"""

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

SampleFinding = tuple[Sample, Finding]  # a bad value, and the finding about it

_LINK_ACTIONS: dict[Kind, str] = {  # by the kind of part that is blamed
    "node": "Retest. If it repeats, check what the links share: the switches, the driver and the BIOS settings.",
    "gpu": "Retest. If it repeats, check this GPU's cooling, reseat it, and swap it with a twin.",
    "link": "Retest. If it repeats, reseat the bridge or the risers between these two GPUs.",
}
_PORTS_ACTION = "Retest. If it repeats, check what the ports share: GPUDirect RDMA, the drivers, ACS and the IOMMU."


def blame_common_parts(bad_values: list[SampleFinding], measured: Mapping[str, Samples]) -> list[tuple[str, Finding]]:
    """Return each finding with its host's name. Findings on links and ports are joined; the others are unchanged."""
    findings = []
    bad_links: dict[str, list[SampleFinding]] = defaultdict(list)  # by host
    bad_ports: dict[tuple[str, str], list[SampleFinding]] = defaultdict(list)  # by host and metric
    for sample, finding in bad_values:
        if sample.kind == "link":
            bad_links[sample.host].append((sample, finding))
        elif sample.kind == "port":
            bad_ports[sample.host, sample.metric].append((sample, finding))
        else:
            findings.append((sample.host, finding))
    for host, links in bad_links.items():
        findings += [(host, finding) for finding in _link_findings(links, measured[host])]
    for (host, metric), ports in bad_ports.items():
        findings += [(host, finding) for finding in _port_findings(ports, metric, measured[host])]
    return findings


def _link_of(sample: Sample) -> Link:
    return link_ends(str(sample.id))


def _link_findings(bad_values: list[SampleFinding], samples: Samples) -> Iterator[Finding]:
    """Yield one finding for each part of a host that is to blame for some of its slow links."""
    bad_links = {_link_of(sample): sample.id for sample, _ in bad_values}
    compared = [sample for sample in samples.values if sample.kind == "link"]
    by_culprit: dict[tuple[Kind, str | None], list[SampleFinding]] = defaultdict(list)
    for culprit, link in _culprits(bad_links, compared):
        on_link = [(sample, finding) for sample, finding in bad_values if _link_of(sample) == link]
        by_culprit[culprit["kind"], culprit["id"]] += on_link
    for (kind, culprit_id), explained in by_culprit.items():
        yield _joined({"kind": kind, "id": culprit_id}, explained, _link_summary(kind, explained), _LINK_ACTIONS[kind])


def _culprits(bad_links: dict[Link, str | None], compared: list[Sample]) -> Iterator[tuple[Subject, Link]]:
    """Yield the part to blame for each bad link, with that link. The values of `bad_links` are the links' ids.

    A fault may slow all of a GPU's links, or only its links of one kind, such as NVLink. So the blame is worked out
    over all links first, and then again within each connected group of links of one kind.
    """
    by_kind: dict[tuple[str, str], set[Link]] = defaultdict(set)
    for sample in compared:
        by_kind[sample.model, sample.platform].add(_link_of(sample))
    all_links = set[Link]().union(*by_kind.values())
    groups = (group for links in by_kind.values() for group in connected_groups(links))
    unexplained, blamed_gpus = set(bad_links), set[str]()
    for links in (all_links, *groups):
        tested = {link for link in links if blamed_gpus.isdisjoint(link)}
        blame = assign_blame(unexplained & tested, tested)
        yield from ((NODE, link) for link in blame.node)
        yield from ((gpu_subject(gpu), link) for gpu, gpu_links in blame.gpus.items() for link in gpu_links)
        unexplained = unexplained.difference(blame.node, *blame.gpus.values())
        blamed_gpus |= blame.gpus.keys()
    for link in sorted(unexplained):
        # If both directions between two GPUs are bad, they get one finding, under the direction that sorts first.
        reverse = link[::-1]
        named = min(link, reverse) if reverse in bad_links else link
        yield {"kind": "link", "id": bad_links[named]}, link


def _link_summary(culprit_kind: Kind, bad_values: list[SampleFinding]) -> str | None:
    """Return a sentence on how many links are slow, or None if there is only one."""
    links = {_link_of(sample) for sample, _ in bad_values}
    if len(links) == 1:
        return None
    if culprit_kind == "node":
        return f"{plural(len(links), 'link')} are slow, and no one GPU explains them."
    if culprit_kind == "gpu":
        return f"Its links with {plural(len({gpu for link in links for gpu in link}) - 1, 'GPU')} are slow."
    return "The pair is slow both ways."


def _port_findings(bad_values: list[SampleFinding], metric: str, samples: Samples) -> list[Finding]:
    """If all of a node's ports are slow, return one finding about the node. Otherwise return the ports' findings."""
    compared = {sample.id for sample in samples.values if (sample.kind, sample.metric) == ("port", metric)}
    if len(compared) > 1 and compared == {sample.id for sample, _ in bad_values}:
        return [_joined(NODE, bad_values, f"All {len(bad_values)} ports are slow.", _PORTS_ACTION)]
    return [finding for _, finding in bad_values]


def _joined(culprit: Subject, bad_values: list[SampleFinding], summary: str | None, action: str) -> Finding:
    """Join the findings into one about the part to blame. It quotes the worst value, and keeps every missed limit."""
    worst_sample, joined = max(bad_values, key=_share_beyond_limit)
    message = f"{summary} The worst is {worst_sample.id}: {joined['message']}" if summary else joined["message"]
    if missed_limits := [missed for _, finding in bad_values for missed in finding.get("bars", ())]:
        joined = {**joined, "bars": missed_limits}
    if causes := [finding["after_upgrade"] for _, finding in bad_values if "after_upgrade" in finding]:
        joined = {**joined, "after_upgrade": causes[0]}
    status = worst(finding["status"] for _, finding in bad_values)
    return {**with_subject(culprit, joined), "status": status, "message": message, "action": action}


def _share_beyond_limit(bad_value: SampleFinding) -> float:
    sample, finding = bad_value
    limit = cast(float, finding["limit"])
    return abs(sample.value - limit) / (abs(limit) or 1)
