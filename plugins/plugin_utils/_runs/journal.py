"""The events that the steps of a play hand to each other in their registered results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.packing import unpack


def journal_of(result: Any) -> list[Json]:
    return unpack(str(result["journal"])) if isinstance(result, Mapping) and result.get("journal") else []
