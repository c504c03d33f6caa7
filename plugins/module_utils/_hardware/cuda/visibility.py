"""CUDA_VISIBLE_DEVICES, the mask that says which GPUs or MIG instances a worker's CUDA sees."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..._core.problem import HIDDEN, Problem

_MASK = "CUDA_VISIBLE_DEVICES"
_OUR_MASK = "FLEETCHECK_VISIBLE_DEVICES"  # a copy of the mask that we set, to tell it from an operator's


def only_these_targets(uuids: Sequence[str]) -> dict[str, str]:
    """Return the variables that hide all other GPUs from a worker. A mask that the operator has set is kept.

    CUDA starts faster with fewer GPUs in view, and a faulty GPU that is hidden cannot stop it from starting.
    """
    if not uuids or _MASK in os.environ:
        return {}
    return dict.fromkeys((_MASK, _OUR_MASK), ",".join(uuids))


def operator_set_the_mask() -> bool:
    return os.environ.get(_MASK) not in (None, os.environ.get(_OUR_MASK))


def hidden_by_the_mask() -> Problem:
    return Problem(HIDDEN, f"CUDA does not see the GPU ({_MASK} is {os.environ.get(_MASK)!r}).")


def require_only_visible(uuid: str) -> None:
    """Raise Problem unless the mask shows this target alone. A target with no PCI address is found only that way."""
    if os.environ.get(_MASK) != uuid:
        raise hidden_by_the_mask()
