"""Which parts explain a node's bad links."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from ..._rules.blame import Link, assign_blame, connected_groups
from .record import P2pLink, Pair, pair_of


class LinkCulprits(NamedTuple):
    """Each with the bad links that it explains."""

    node: list[Link]
    gpus: dict[str, list[Link]]
    pairs: dict[Pair, list[Link]]


def kind_of(link: P2pLink) -> Hashable:
    return link["medium"], link["distance"]


def wholly_bad(bad: Collection[Link], tested: Mapping[Link, P2pLink]) -> dict[Hashable, list[Link]]:
    """The kinds of path on which all links are bad, with no GPU common to them. ACS can spoil one kind alone."""
    kinds: dict[Hashable, list[Link]] = defaultdict(list)
    for ends, link in tested.items():
        kinds[kind_of(link)].append(ends)
    return {
        kind: links
        for kind, links in kinds.items()
        if all(link in bad for link in links) and not set.intersection(*map(set, links))
    }


def _on_like_paths(links: Mapping[Link, P2pLink]) -> list[list[Link]]:
    paths: dict[Hashable, list[Link]] = defaultdict(list)
    for ends, link in links.items():
        paths[kind_of(link), link["nvlinks"]].append(ends)
    return [island for alike in paths.values() for island in connected_groups(alike)]


def find_culprits(bad: Collection[Link], tested: Mapping[Link, P2pLink]) -> LinkCulprits:
    media = sorted({link["medium"] for link in tested.values()})
    node: list[Link] = []
    groups = [list(tested)]  # NVSwitches join all GPUs alike. One that is left with PCIe has fallen off them.
    if "nvswitch" not in media:
        node = [link for links in wholly_bad(bad, tested).values() for link in links]
        rest = {ends: link["medium"] for ends, link in tested.items() if ends not in node}
        groups = [[ends for ends in rest if rest[ends] == medium] for medium in media]
        # A slow GPU may show only on its fastest paths, which can be the fewer.
        groups += _on_like_paths(tested)
    gpus: dict[str, list[Link]] = {}
    for group in groups:
        alike = [link for link in group if link not in node and gpus.keys().isdisjoint(link)]
        blame = assign_blame([link for link in alike if link in bad], alike)
        node += blame.node
        gpus |= {gpu: [] for gpu in blame.gpus}
    pairs: dict[Pair, list[Link]] = {}
    for link in sorted(set(bad) - set(node)):
        culprit = next((gpu for gpu in gpus if gpu in link), None)
        (gpus[culprit] if culprit else pairs.setdefault(pair_of(link), [])).append(link)
    return LinkCulprits(sorted(node), {gpu: links for gpu, links in gpus.items() if links}, pairs)
