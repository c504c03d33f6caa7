"""CUDA_VISIBLE_DEVICES, the mask that says which GPUs or MIG instances a worker's CUDA sees."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..._core.problem import HIDDEN, Problem

_MASK = "CUDA_VISIBLE_DEVICES"
# When we set CUDA_VISIBLE_DEVICES, we put the same value in this variable. If the two differ, the operator set it.
_OUR_MASK = "FLEETCHECK_VISIBLE_DEVICES"


def only_these_targets(uuids: Sequence[str]) -> dict[str, str]:
    """Return the environment variables that let a worker see only these GPUs or MIG instances.

    CUDA starts faster with fewer GPUs in view, and a faulty GPU that is hidden cannot stop it from starting. If
    CUDA_VISIBLE_DEVICES is already set, return nothing, so that the operator's choice stands.
    """
    if not uuids or _MASK in os.environ:
        return {}
    return dict.fromkeys((_MASK, _OUR_MASK), ",".join(uuids))


def only_this_gpu(uuid: str) -> dict[str, str]:
    """Return the environment variables that let another program see only this GPU."""
    return {_MASK: uuid}


def operator_set_the_mask() -> bool:
    return os.environ.get(_MASK) not in (None, os.environ.get(_OUR_MASK))


def hidden_by_the_mask() -> Problem:
    return Problem(HIDDEN, f"CUDA does not see the GPU ({_MASK} is {os.environ.get(_MASK)!r}).")


def require_only_visible(uuid: str) -> None:
    """Raise Problem unless CUDA_VISIBLE_DEVICES names only this UUID.

    A device with no PCI address, such as a MIG instance, can be found only by being the one device that CUDA sees.
    """
    if os.environ.get(_MASK) != uuid:
        raise hidden_by_the_mask()
