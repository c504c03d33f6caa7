"""Decides if bad links are the fault of the links, a GPU or the node, so that no GPU fails for a faulty partner."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

Link = tuple[str, str]  # the source GPU and the target GPU


class Blame(NamedTuple):
    """The bad links, sorted by the part that explains them."""

    node: list[Link]  # All bad links, if so many are bad that only the node as a whole explains them.
    gpus: dict[str, list[Link]]  # each blamed GPU, with the bad links that it explains
    links: list[Link]  # the bad links that no GPU explains


def _partners(gpu: str, links: Collection[Link]) -> list[set[str]]:
    """Return three sets: the GPUs that this GPU sends to, those that it receives from, and both together."""
    targets = {target for source, target in links if source == gpu}
    sources = {source for source, target in links if target == gpu}
    return [targets, sources, targets | sources]


def _is_to_blame(gpu: str, bad: Collection[Link], tested: Collection[Link]) -> bool:
    """Whether the GPU has bad links to most of its partners.

    It takes at least two such partners, because a single bad link may be the link's own fault.
    """
    return any(
        len(bad_partners) >= 2 and 2 * len(bad_partners) > len(all_partners)
        for bad_partners, all_partners in zip(_partners(gpu, bad), _partners(gpu, tested))
    )


def connected_groups(links: Collection[Link]) -> list[list[Link]]:
    """Split the links into groups that have no GPU in common, such as the links under each of two switches."""
    groups: list[set[str]] = []
    for link in sorted(links):
        joined = set(link).union(*(gpus for gpus in groups if gpus.intersection(link)))
        groups = [*(gpus for gpus in groups if gpus.isdisjoint(link)), joined]
    return [[link for link in sorted(links) if link[0] in gpus] for gpus in groups]


def assign_blame(bad: Collection[Link], tested: Collection[Link]) -> Blame:
    """Decide whether the node, some GPUs or single links are at fault.

    `tested` includes the bad links. Pass only links that one fault could spoil together, such as all NVLinks.
    """
    all_gpus = sorted({gpu for link in tested for gpu in link})
    # Blame the node if every link is bad, unless one GPU is part of every link and so could explain them all.
    if len(all_gpus) > 2 and set(bad) >= set(tested) and not set.intersection(*map(set, tested)):
        return Blame(sorted(bad), {}, [])
    unexplained, blamed, sound = sorted(bad), {}, set(tested) - set(bad)
    while suspects := [gpu for gpu in all_gpus if gpu not in blamed and _is_to_blame(gpu, unexplained, tested)]:
        worst = max(suspects, key=lambda gpu: sum(gpu in link for link in unexplained))
        blamed[worst] = [link for link in unexplained if worst in link]
        # Drop the blamed GPU's links, so that they do not count against its partners.
        unexplained, tested = ([link for link in links if worst not in link] for links in (unexplained, tested))
    # If exactly half of the GPUs are blamed but they work with each other, the other half could as well be at fault.
    # Then blame the node, as is done when more than half are blamed.
    blames_a_sound_half = 2 * len(blamed) == len(all_gpus) and any(set(link) <= set(blamed) for link in sound)
    if 2 * len(blamed) > len(all_gpus) or blames_a_sound_half:
        return Blame(sorted(bad), {}, [])
    return Blame([], blamed, unexplained)
