"""A number of nodes, given as a count or as a share of the cluster."""

from __future__ import annotations

import math
import re

from ...module_utils._core.input import BadInput, is_unset, shown

NO_LIMIT = "100%"


def parse_share(value: object, name: str) -> str | None:
    text = "".join(str(value).lower().split())
    if is_unset(value) and text != "none":
        return None
    if text in ("none", "all", "unlimited"):
        return None if value is None else NO_LIMIT
    if re.fullmatch(r"\d{1,9}", text) or (re.fullmatch(r"\d{1,3}(\.\d+)?%", text) and float(text[:-1]) <= 100):
        return text
    raise BadInput(f"{name} is {shown(value)}; give a number of nodes such as 5, a share such as 10%, or all.")


def nodes_in(share: str, cluster_size: int) -> int:
    """A share is rounded up, so that it is never no node of a small cluster."""
    return math.ceil(round(float(share[:-1]) * cluster_size / 100, 6)) if share.endswith("%") else int(share)
