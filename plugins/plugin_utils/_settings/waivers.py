"""Waivers: findings that the operator has accepted, with a reason and perhaps until a date."""

from __future__ import annotations

import re
from typing import TypedDict

from ...module_utils._core.address import canonical_address
from ...module_utils._core.finding import check_named
from ...module_utils._core.input import BadInput, is_unset, parse_choice, parse_date, shown
from ...module_utils._core.subject import KINDS, PART_KINDS, Subject, kind_noun
from ...module_utils._core.untyped import Json
from ...module_utils._probes.declarations import all_checks

MOST_WAIVERS = 1000
LONGEST_REASON = 500
_KEYS = ("check", "reason", "gpu", *PART_KINDS, "expires")
_SYNONYMS = {"expiry": "expires", "expire": "expires", "until": "expires"}


class Waiver(TypedDict):
    """With neither `gpu` nor `part` it covers the check on the whole host."""

    check: str
    reason: str
    gpu: str | None  # a PCI address, a UUID or an index
    part: Subject | None
    expires: str | None


def _gpu(value: object) -> str:
    text = str(value).strip().lower()
    if isinstance(value, float):
        raise BadInput(f"gpu was read as the number {value}. Put the PCI address in quotes.")
    if not (canonical_address(text) or re.fullmatch(r"\d{1,3}|(gpu-)?[0-9a-f]{8}(-[0-9a-f]{4,12}){4}", text)):
        raise BadInput(f"gpu is {shown(value)}; give one PCI address, UUID or index.")
    return canonical_address(text) or text.removeprefix("gpu-")


def _check(value: object) -> str:
    name = str(value).strip().lower()
    if "<" in name or not check_named(name):
        name = parse_choice(value, "check", [known for known in all_checks() if "<" not in known])
    if (check := check_named(name)) and not check.waivable:
        raise BadInput(f"{name} cannot be waived: it means that something was not tested.")
    return name


def _part(fields: Json) -> Subject | None:
    named = [kind for kind in KINDS if not is_unset(fields.get(kind))]
    if len(named) > 1:
        raise BadInput(f"It names a {kind_noun(named[0])} and a {kind_noun(named[1])}. Write a waiver for each.")
    if not named or named[0] == "gpu":
        return None
    if isinstance(fields[named[0]], (list, dict)):
        raise BadInput(f"{named[0]} is {shown(fields[named[0]])}; give one, as its finding names it.")
    return {"kind": named[0], "id": str(fields[named[0]]).strip()}


def _waiver(given: object) -> Waiver:
    if not isinstance(given, dict):
        raise BadInput(f"{shown(given)} is no waiver; write {{check: NAME, reason: TEXT}}.")
    fields: Json = {
        parse_choice(_SYNONYMS.get(str(key).lower(), key), "key", _KEYS): value for key, value in given.items()
    }
    for key in ("check", "reason"):
        if is_unset(fields.get(key)):
            raise BadInput(f"Every waiver needs a {key}.")
    check, reason = _check(fields["check"]), " ".join(str(fields["reason"]).split())
    if len(reason) > LONGEST_REASON:
        raise BadInput(f"The reason has {len(reason):,} characters; the most is {LONGEST_REASON}.")
    return {
        "check": check,
        "reason": reason,
        "gpu": None if is_unset(fields.get("gpu")) else _gpu(fields["gpu"]),
        "part": _part(fields),
        "expires": None if is_unset(fields.get("expires")) else parse_date(fields["expires"], "expires"),
    }


def parse_waivers(lists: Json) -> list[Waiver]:
    """`lists` has each variable's value by its name. One waiver need not be in a list."""
    given = [
        (f"{name}, entry {place}", entry)
        for name, value in lists.items()
        for place, entry in enumerate(value if isinstance(value, list) else [value] if value else [], 1)
    ]
    if len(given) > MOST_WAIVERS:
        raise BadInput(f"A host has {len(given):,} waivers; the most is {MOST_WAIVERS:,}.")
    waivers = []
    for where, entry in given:
        try:
            waivers.append(_waiver(entry))
        except BadInput as error:
            raise BadInput(f"In {where}: {error}") from None
    return waivers
