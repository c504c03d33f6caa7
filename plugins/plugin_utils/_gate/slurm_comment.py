"""Keeps a copy of our drain reason in a Slurm node's Comment field.

From 23.11 on, Slurm overwrites a node's reason if its slurmd registers with fewer resources than slurm.conf states, as
after losing a GPU. The comment survives that, so a copy there shows that the drain is still ours. The rest of the
comment belongs to the site:

    rack 7, row B Copy of the reason: gpu.lost (fleetcheck.gpu fail #f041) (end of copy)
"""

from __future__ import annotations

import re

_START, _END = "Copy of the reason: ", " (end of copy)"
_COPY = re.compile(rf" ?{_START}((?:(?!{_START}).)*?){re.escape(_END)}")


def copied_reason(comment: str | None) -> str | None:
    copies = _COPY.findall(comment or "")
    return copies[-1] if copies else None


def comment_with_copy(comment: str, reason: str | None) -> str:
    """Return the site's text followed by a copy of `reason`. With None, return only the site's text."""
    if reason and _COPY.findall(comment) == [reason]:
        return comment
    site_text = _COPY.sub("", comment)
    # Make no copy that could not be read back, as when a person has added a line to our reason.
    if not reason or copied_reason(_START + reason + _END) != reason:
        return site_text
    separator = " " if site_text else ""
    return site_text + separator + _START + reason + _END
