"""From bad links to the smallest part that explains them, so that no sound GPU is failed for its partner."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

Link = tuple[str, str]  # its source and its target


class Blame(NamedTuple):
    node: list[Link]  # So many are bad that nothing smaller explains them.
    gpus: dict[str, list[Link]]  # each with the bad links that it explains
    links: list[Link]  # what remains


def _partners(gpu: str, links: Collection[Link]) -> list[set[str]]:
    """Those that it sends to, those that it receives from, and both."""
    targets = {target for source, target in links if source == gpu}
    sources = {source for source, target in links if target == gpu}
    return [targets, sources, targets | sources]


def _is_to_blame(gpu: str, bad: Collection[Link], tested: Collection[Link]) -> bool:
    """It is bad with two partners at least, and with most. One partner alone cannot tell a GPU from a link."""
    return any(
        len(with_whom) >= 2 and 2 * len(with_whom) > len(all_partners)
        for with_whom, all_partners in zip(_partners(gpu, bad), _partners(gpu, tested))
    )


def connected_groups(links: Collection[Link]) -> list[list[Link]]:
    """The links in groups that have no GPU in common, such as those under each of two switches."""
    groups: list[set[str]] = []
    for link in sorted(links):
        joined = set(link).union(*(gpus for gpus in groups if gpus.intersection(link)))
        groups = [*(gpus for gpus in groups if gpus.isdisjoint(link)), joined]
    return [[link for link in sorted(links) if link[0] in gpus] for gpus in groups]


def assign_blame(bad: Collection[Link], tested: Collection[Link]) -> Blame:
    """`tested` holds the bad links too. Give only links that one fault could spoil, such as those of one medium."""
    everyone = sorted({gpu for link in tested for gpu in link})
    if len(everyone) > 2 and set(bad) >= set(tested) and not set.intersection(*map(set, tested)):
        return Blame(sorted(bad), {}, [])
    left, gpus, sound = sorted(bad), {}, set(tested) - set(bad)
    while suspects := [gpu for gpu in everyone if gpu not in gpus and _is_to_blame(gpu, left, tested)]:
        worst = max(suspects, key=lambda gpu: sum(gpu in link for link in left))
        gpus[worst] = [link for link in left if worst in link]
        # Its links say nothing of its partners.
        left, tested = ([link for link in links if worst not in link] for links in (left, tested))
    # Where two halves each work within themselves, the other half would explain the bad links just as well.
    is_a_sound_half = 2 * len(gpus) == len(everyone) and any(set(link) <= set(gpus) for link in sound)
    if 2 * len(gpus) > len(everyone) or is_a_sound_half:
        return Blame(sorted(bad), {}, [])
    return Blame([], gpus, left)
