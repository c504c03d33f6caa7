"""Events as one opaque string.

Ansible copies, tags and may template every value of every result. A packed string costs it almost nothing, and what a
node said can never be taken for a template.
"""

from __future__ import annotations

import base64
import json
import zlib

from .._findings import Json
from .._input import MIB

_MOST_BYTES = 512 * MIB


def pack(events: list[Json]) -> str:
    return base64.b64encode(zlib.compress(json.dumps(events, separators=(",", ":")).encode(), 3)).decode()


def unpack(packed: str, most_bytes: int = _MOST_BYTES) -> list[Json]:
    """Raises ValueError if it is damaged or unpacks to more than `most_bytes`."""
    try:
        events: list[Json] = json.loads(zlib.decompressobj().decompress(base64.b64decode(packed), most_bytes))
    except zlib.error as error:
        raise ValueError(str(error)) from None
    return events
