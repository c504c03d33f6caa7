"""Thresholds: the limits and expected values that a user can set, for all GPUs or for one model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from .input import BadInput, parse_integer, parse_number, shown
from .untyped import Json

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Threshold(Generic[T_co]):
    """The declaration of one threshold, such as `min_power_limit_percent`."""

    name: str
    parse: Callable[[object, str], T_co]  # Takes the user's value and the threshold's name. Raises BadInput.
    default: T_co
    meaning: str


class Limits:
    """The thresholds in force: `limits[MAX_ERRORS]` is the value that was given, or else the default."""

    def __init__(self, given: Json) -> None:
        self.given = given

    def __getitem__(self, threshold: Threshold[T_co]) -> T_co:
        value: T_co | None = self.given.get(threshold.name)
        return threshold.default if value is None else value

    def is_stated(self, threshold: Threshold[object]) -> bool:
        return self.given.get(threshold.name) is not None


def _text_without(pattern: str, value: object) -> str:
    return re.sub(pattern, "", str(value).strip(), flags=re.IGNORECASE).strip()


def in_unit(pattern: str) -> Callable[[object, str], float]:
    """Return a parser for a number that may be followed by its unit. `pattern` matches the unit."""
    return lambda value, name: parse_number(_text_without(f"{pattern}$", value), name)


def gigabytes_a_second(value: object, name: str) -> float:
    if str(value).strip().endswith(("Gb/s", "Gbps")):
        raise BadInput(f"{name} is {shown(value)}, which is gigabits. Give gigabytes a second (GB/s).")
    return parse_number(_text_without("(gb/s|gbs)$", value), name)


def percentage(value: object, name: str) -> float:
    return parse_number(_text_without("%$", value), name, most=100)


def floor_percentage(value: object, name: str) -> float:
    """Parse a percentage, but refuse a value such as 0.5. It was surely meant as 50%, and would let everything pass."""
    percent = percentage(value, name)
    if 0 < percent < 1:
        raise BadInput(f"{name} is {shown(value)}, but is a percentage: write {percent * 100:g}, or 0 for no floor.")
    return percent


def pcie_generation(value: object, name: str) -> int:
    return parse_integer(_text_without(r"^(pcie)?\s*(gen)?", value), name, 1, 7)


def pcie_width(value: object, name: str) -> int:
    lanes = parse_integer(_text_without("^x|x$", value), name, 1, 32)
    if lanes not in (1, 2, 4, 8, 12, 16, 32):
        raise BadInput(f"{name} is {shown(value)}; a link has 1, 2, 4, 8, 12, 16 or 32 lanes.")
    return lanes


def model_words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


@functools.lru_cache(maxsize=1024)
def names_model(key: str, model: str | None) -> bool:
    """Whether every word of `key` is a whole word of the model's name. So "A10" does not match an A100."""
    return set(model_words(key)) <= set(model_words(model or ""))


def limits_for(thresholds: Json, model_thresholds: dict[str, Json], model: str | None) -> Limits:
    """Return the thresholds for one model. Those set for the model override the general thresholds.

    If several keys match the model, the key with more words wins: "H100 PCIe" overrides "H100".
    """
    matching = [key for key in model_thresholds if names_model(key, model)]
    given = dict(thresholds)
    for key in sorted(matching, key=lambda key: len(model_words(key))):
        given.update(model_thresholds[key])
    return Limits(given)


def limits_for_part(
    thresholds: Json, model_thresholds: dict[str, Json], gpu_model: str | None, model: str | None
) -> Limits:
    """Return the thresholds for a port or a link.

    Thresholds set for its own `model` override those set for the model of the node's GPUs.
    """
    if not model_thresholds:
        return Limits(thresholds)
    return limits_for(limits_for(thresholds, model_thresholds, gpu_model).given, model_thresholds, model)


def stated_thresholds(thresholds: Json, by_model: dict[str, Json]) -> set[str]:
    """Return the names of the thresholds that the user has set, in general or for any model."""
    return {name for given in (thresholds, *by_model.values()) for name, value in given.items() if value is not None}
