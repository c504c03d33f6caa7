"""Reads and writes JSON with msgspec, for the controller and for the command fleetcheck-gpu.

Text from a node can hold lone surrogates, which are how Python keeps bytes that are not UTF-8. JSON can escape them,
but msgspec refuses to write or read them. So each is swapped for a placeholder while the value goes through msgspec.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

# A surrogate's placeholder is this prefix and its four hex digits. The prefix is random, so no real text has it.
_PLACEHOLDER = os.urandom(16).hex()
_HIDDEN_SURROGATE = re.compile(_PLACEHOLDER + "(.{4})")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[\x7f-\U0010ffff]")
# These find lone surrogate escapes, and NaN and Infinity. They also match text that must stay unchanged (surrogate
# pairs, other escapes, whole strings), so that no match can begin inside such text.
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u(?P<lone>d[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_STRING_OR_NAN = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity')


def _as_base_type(value: object) -> object:
    """Convert Ansible's subclasses of str, int and float, which msgspec cannot encode, to the plain types."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError(f"A value of type {type(value).__name__} cannot be written as JSON")


_ENCODER = msgspec.json.Encoder(enc_hook=_as_base_type)
_DECODER = msgspec.json.Decoder()


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_map_strings(item, change) for item in value]
    return value


def _hide_surrogates(text: str) -> str:
    return _SURROGATE.sub(lambda match: f"{_PLACEHOLDER}{ord(match[0]):04x}", text)


def _restore_surrogates(text: str) -> str:
    return _HIDDEN_SURROGATE.sub(lambda match: chr(int(match[1], 16)), text)


def _escaped(match: re.Match[str]) -> str:
    """Return the JSON escape of one character. A character beyond U+FFFF becomes a pair of escapes."""
    return "\\u" + match[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


def encode(value: object) -> bytes:
    """Return JSON as one line of ASCII, which is safe on any terminal and locale. NaN and infinity become null."""
    try:
        data = _ENCODER.encode(value)
    except UnicodeEncodeError:
        data = _ENCODER.encode(_map_strings(value, _hide_surrogates)).replace(_PLACEHOLDER.encode(), b"\\u")
    return data if data.isascii() and b"\x7f" not in data else _NOT_ASCII.sub(_escaped, data.decode()).encode()


def decode(data: bytes | str) -> Any:
    """Parse JSON, or raise ValueError. A byte order mark is allowed, and NaN and Infinity are read as null."""
    try:
        return _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        text = data if isinstance(data, str) else data.decode(errors="replace")
    text = _STRING_OR_NAN.sub(lambda match: match["string"] or "null", text.removeprefix("\ufeff"))
    text = _ESCAPE.sub(lambda match: _PLACEHOLDER + match["lone"] if match["lone"] else match[0], text)
    try:
        return _map_strings(_DECODER.decode(_hide_surrogates(text)), _restore_surrogates)
    except msgspec.DecodeError as error:  # Older releases of msgspec do not derive this from ValueError.
        raise ValueError(str(error)) from None
