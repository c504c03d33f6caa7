"""Decides whether the node, a GPU or a single pair is to blame for each bad link."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from ..._rules.blame import Link, assign_blame, connected_groups
from .record import P2pLink, Pair, pair_of


class LinkCulprits(NamedTuple):
    """The parts to blame, each with the bad links that it explains."""

    node: list[Link]
    gpus: dict[str, list[Link]]
    pairs: dict[Pair, list[Link]]


def path_kind(link: P2pLink) -> Hashable:
    return link["medium"], link["distance"]


def wholly_bad_kinds(bad: Collection[Link], tested: Mapping[Link, P2pLink]) -> dict[Hashable, list[Link]]:
    """Return the kinds of path (such as PCIe between CPU sockets) on which every link is bad, each with its links.

    The node is then at fault: PCIe access control (ACS), for example, can break one kind of path and no other. A kind
    is left out if one GPU is in all of its links, because that GPU may be the cause.
    """
    kinds: dict[Hashable, list[Link]] = defaultdict(list)
    for ends, link in tested.items():
        kinds[path_kind(link)].append(ends)
    return {
        kind: links
        for kind, links in kinds.items()
        if all(link in bad for link in links) and not set.intersection(*map(set, links))
    }


def _groups_of_like_paths(links: Mapping[Link, P2pLink]) -> list[list[Link]]:
    """Group the links that have the same kind of path and are connected, such as those under one PCIe switch."""
    paths: dict[Hashable, list[Link]] = defaultdict(list)
    for ends, link in links.items():
        paths[path_kind(link), link["nvlinks"]].append(ends)
    return [island for like_links in paths.values() for island in connected_groups(like_links)]


def find_culprits(bad: Collection[Link], tested: Mapping[Link, P2pLink]) -> LinkCulprits:
    """Blame each bad link on the node, or on one GPU, or else on the pair of GPUs that it joins."""
    media = sorted({link["medium"] for link in tested.values()})
    node: list[Link] = []
    if "nvswitch" in media:
        # On NVSwitches all GPUs should be joined alike, so judge all links together. That includes PCIe links, which
        # here belong to a GPU that has lost its NVLinks.
        groups = [list(tested)]
    else:
        node = [link for links in wholly_bad_kinds(bad, tested).values() for link in links]
        medium_of = {ends: link["medium"] for ends, link in tested.items() if ends not in node}
        groups = [[ends for ends in medium_of if medium_of[ends] == medium] for medium in media]
        # Also judge each set of similar links by itself. A slow GPU may look slow only on its few fastest links.
        groups += _groups_of_like_paths(tested)
    gpus: dict[str, list[Link]] = {}
    for group in groups:
        unexplained = [link for link in group if link not in node and gpus.keys().isdisjoint(link)]
        blame = assign_blame([link for link in unexplained if link in bad], unexplained)
        node += blame.node
        gpus |= {gpu: [] for gpu in blame.gpus}
    pairs: dict[Pair, list[Link]] = {}
    for link in sorted(set(bad) - set(node)):
        if culprit := next((gpu for gpu in gpus if gpu in link), None):
            gpus[culprit].append(link)
        else:
            pairs.setdefault(pair_of(link), []).append(link)
    return LinkCulprits(sorted(node), {gpu: links for gpu, links in gpus.items() if links}, pairs)
