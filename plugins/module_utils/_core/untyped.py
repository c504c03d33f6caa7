"""Data of no fixed shape: options as they were given, events, and messages between processes."""

from __future__ import annotations

import json
from typing import Any

Json = dict[str, Any]

# JSON has no NaN or infinity. If a file contains one anyway, it is read as None, which means unknown.
from_json = json.JSONDecoder(parse_constant=lambda _name: None).decode
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
