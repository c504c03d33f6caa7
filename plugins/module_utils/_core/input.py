"""Parses values as people type them, such as "2G", "10m" or "yes". A bad value raises BadInput, which says why."""

from __future__ import annotations

import datetime
import difflib
import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from .units import GIB, KIB, MIB, TIB, format_bytes, format_duration

MAX_DURATION_S = 7 * 24 * 3600
_LONGEST_LABEL = 100

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SIZE_UNITS = {"": MIB, "b": 1, "bytes": 1} | {
    prefix + suffix: factor
    for prefix, factor in (("k", KIB), ("m", MIB), ("g", GIB), ("t", TIB))
    for suffix in ("", "b", "i", "ib")
}
_TIME_UNITS = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for spelling in spellings.split()
}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y", "1", "enabled"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0", "disabled"), False
)


class BadInput(ValueError):
    """A value from the operator cannot be used. The message names the option, and says what is wrong."""


@dataclass(frozen=True)
class Size:
    """An amount of memory, in bytes or as a percentage of the device. With neither set, it means all free memory."""

    bytes: int | None = None
    percent: float | None = None

    def of(self, total_bytes: int) -> int | None:
        return self.bytes if self.percent is None else int(total_bytes * self.percent / 100)


def shown(value: object) -> str:
    """Format a user's value for an error message: in quotes if it is text, and at most 60 characters long."""
    text = repr(str(value)) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _normalised(value: object) -> str:
    return str(value).strip().lower()


def is_unset(value: object) -> bool:
    return value is None or _normalised(value) in ("", "none", "null", "~")


def parse_size(value: object, name: str = "size") -> Size:
    text = _normalised(value)
    if text in ("max", "all"):
        return Size()
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*|%)", text) if len(text) <= 64 else None
    if not match or (match[2] != "%" and match[2] not in _SIZE_UNITS):
        raise BadInput(f"{name} is {shown(value)}; write a size such as 512MiB, 2G, 90% or max.")
    amount = float(match[1])
    if match[2] == "%":
        if not 0 < amount <= 100:
            raise BadInput(f"{name} is {shown(value)}; a percentage is above 0 and at most 100.")
        return Size() if amount == 100 else Size(percent=amount)
    size_bytes = int(amount * _SIZE_UNITS[match[2]])
    if size_bytes < 1:
        raise BadInput(f"{name} is {shown(value)}; it must be above zero.")
    return Size(bytes=size_bytes)


def parse_bytes(value: object, name: str, least: int, most: int) -> int:
    size_bytes = parse_size(value, name).bytes
    if size_bytes is None or not least <= size_bytes <= most:
        raise BadInput(f"{name} is {shown(value)}; give an amount from {format_bytes(least)} to {format_bytes(most)}.")
    return size_bytes


def parse_duration(value: object, name: str, *, allow_zero: bool = False, most: float = MAX_DURATION_S) -> float:
    text = _normalised(value)
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = re.findall(part, text) if len(text) <= 64 and re.fullmatch(f"(?:{part})+", text) else []
    if not parts or any(unit not in _TIME_UNITS for _amount, unit in parts):
        raise BadInput(f"{name} is {shown(value)}; write a duration such as 90, 90s, 10m or 2h.")
    seconds = float(sum(float(amount) * _TIME_UNITS[unit] for amount, unit in parts))
    if seconds > most or not (seconds or allow_zero):
        raise BadInput(f"{name} is {shown(value)}; it must be above zero and at most {format_duration(most)}.")
    return seconds


def parse_number(value: object, name: str, least: float = 0, most: float = math.inf) -> float:
    try:
        number = float(_normalised(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        hint = " Use a point for decimals and no thousands separator." if "," in str(value) else ""
        raise BadInput(f"{name} is {shown(value)}, which is not a number.{hint}")
    if not least <= number <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise BadInput(f"{name} is {shown(value)}; it must be {bounds}.")
    return number


def parse_integer(value: object, name: str, least: int = 0, most: int = (1 << 63) - 1) -> int:
    text = re.sub(r"\.0*$", "", _normalised(value))
    try:
        number = int(text, 16 if text.startswith("0x") else 10)
    except ValueError:
        raise BadInput(f"{name} is {shown(value)}, which is not a whole number.") from None
    if not least <= number <= most:
        raise BadInput(f"{name} is {shown(value)}; it must be from {least} to {most}.")
    return number


def parse_boolean(value: object, name: str) -> bool:
    if _normalised(value) not in _BOOLEANS:
        raise BadInput(f"{name} is {shown(value)}; write true or false.")
    return _BOOLEANS[_normalised(value)]


def parse_date(value: object, name: str) -> str:
    text = str(value).strip()
    match = re.fullmatch(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ].*)?", text) or re.fullmatch(
        r"(\d{4})(\d\d)(\d\d)", text
    )
    try:
        return datetime.date(*map(int, match.groups() if match else (0, 0, 0))).isoformat()
    except ValueError:
        raise BadInput(f"{name} is {shown(value)}; write the date year first, such as 2027-01-31.") from None


def parse_label(value: object, name: str) -> str | None:
    if isinstance(value, (list, dict)) or len(str(value)) > _LONGEST_LABEL:
        raise BadInput(f"{name} is {shown(value)}; give one name of up to {_LONGEST_LABEL} characters.")
    return None if is_unset(value) else " ".join(str(value).split())


def as_list(value: object) -> list[object]:
    """Return the items of a YAML list, a lone item as a list of one, and None as an empty list."""
    if isinstance(value, (list, tuple)):
        return list(value)
    return [] if value is None else [value]


def parse_list(value: object) -> list[str]:
    """Return the words of a YAML list, or of text that has commas or spaces between the items."""
    words = (word.strip("[]'\"") for item in as_list(value) for word in re.split(r"[,;\s]+", str(item)))
    return [word for word in words if word]


def parse_choice(value: object, name: str, choices: Collection[str]) -> str:
    """Return the choice that the value names. For an unknown value, the error suggests the nearest choices."""
    text = _normalised(value).replace("-", "_")
    if text in choices:
        return text
    completions = [each for each in choices if text and each.startswith(text.removesuffix("s") + "_")]
    likeness = {each: difflib.SequenceMatcher(None, each, text[:100]).ratio() for each in completions or choices}
    best = max([0.5, *likeness.values()])
    nearest = [each for each in likeness if likeness[each] == best]
    hint = f" Did you mean {' or '.join(nearest[:3])}?" if nearest else ""
    if len(choices) <= 20 or not nearest:
        hint += f" The choices are: {', '.join(choices)}."
    raise BadInput(f"Unknown {name} {shown(value)}.{hint}")


def absolute_path(path: object) -> str:
    return os.path.abspath(os.path.expanduser(str(path).strip()))
