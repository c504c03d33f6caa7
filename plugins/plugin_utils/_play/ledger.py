"""What the steps hand to each other in bulk: the rounds' results, and a host's past. The play's forks share its files.

As variables it would be copied for every task of every host.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ansible import constants

from ...module_utils._core.untyped import from_json, to_json


def _path(ticket: str, name: str) -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP, "fleetcheck-rounds", f"{ticket}.{name}")


def keep(ticket: str, name: str, content: object) -> None:
    """`ticket` is that of a host's plan."""
    _path(ticket, name).parent.mkdir(exist_ok=True)
    draft = _path(ticket, f"{name}.{os.getpid()}")  # Under the free strategy another fork may be reading.
    draft.write_text(to_json(content))
    draft.replace(_path(ticket, name))


def is_kept(ticket: str, name: str) -> bool:
    return _path(ticket, name).exists()


def kept(ticket: str, name: str) -> Any:
    """None if there is no such thing."""
    return from_json(_path(ticket, name).read_text()) if is_kept(ticket, name) else None
