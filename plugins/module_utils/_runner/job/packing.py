"""Packs data that passes between the controller and a node (events, plans, code) into one opaque string.

Ansible copies, tags and may template every value of every result. A packed string costs Ansible almost nothing, and
text from a node can never be taken for a template.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence

from ..._core.units import MIB
from ..._core.untyped import Json, from_json, to_json

_MAX_BYTES = 512 * MIB


def pack(events: Sequence[Mapping[str, object]]) -> str:
    return base64.b64encode(zlib.compress(to_json(events).encode(), 3)).decode()


def unpack(packed: str, most_bytes: int = _MAX_BYTES) -> list[Json]:
    """Raises ValueError if the string is damaged or unpacks to more than `most_bytes`."""
    try:
        events: list[Json] = from_json(zlib.decompressobj().decompress(base64.b64decode(packed), most_bytes).decode())
    except zlib.error as error:
        raise ValueError(str(error)) from None
    return events
