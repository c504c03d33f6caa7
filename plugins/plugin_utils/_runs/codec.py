"""JSON for the controller and the command, through msgspec.

A node's text can hold a lone surrogate, which is how Python keeps a byte that is not UTF-8. JSON has an escape for
it, but msgspec refuses it both ways. So such a value passes through msgspec with a placeholder for each surrogate.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

_PLACEHOLDER = os.urandom(16).hex()  # Random, so that no text holds it. The surrogate's four hex digits follow.
_HIDDEN_SURROGATE = re.compile(_PLACEHOLDER + "(.{4})")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[\x7f-\U0010ffff]")
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u(?P<lone>d[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_STRING_OR_NAN = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity')


def _as_base_type(value: object) -> object:
    """Ansible tags its strings and numbers by subclassing them."""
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
    return _SURROGATE.sub(lambda found: f"{_PLACEHOLDER}{ord(found[0]):04x}", text)


def _restore_surrogates(text: str) -> str:
    return _HIDDEN_SURROGATE.sub(lambda found: chr(int(found[1], 16)), text)


def _escaped(found: re.Match[str]) -> str:
    return "\\u" + found[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


def encode(value: object) -> bytes:
    """One line of ASCII, which is safe on a terminal and reads the same in any locale. NaN and infinity become null."""
    try:
        data = _ENCODER.encode(value)
    except UnicodeEncodeError:
        data = _ENCODER.encode(_map_strings(value, _hide_surrogates)).replace(_PLACEHOLDER.encode(), b"\\u")
    return data if data.isascii() and b"\x7f" not in data else _NOT_ASCII.sub(_escaped, data.decode()).encode()


def decode(data: bytes | str) -> Any:
    """Raises ValueError if it is not JSON. It also takes a byte order mark, and reads NaN and Infinity as null."""
    try:
        return _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        text = data if isinstance(data, str) else data.decode(errors="replace")
    text = _STRING_OR_NAN.sub(lambda found: found["string"] or "null", text.removeprefix("\ufeff"))
    text = _ESCAPE.sub(lambda found: _PLACEHOLDER + found["lone"] if found["lone"] else found[0], text)
    try:
        return _map_strings(_DECODER.decode(_hide_surrogates(text)), _restore_surrogates)
    except msgspec.DecodeError as error:  # Older releases of msgspec do not make it a ValueError.
        raise ValueError(str(error)) from None
