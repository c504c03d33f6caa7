"""Waivers: findings that the operator has accepted, with a reason and perhaps until a date."""

from __future__ import annotations

import datetime
import re

from ...module_utils._findings import Finding, Json
from ...module_utils._input import BadInput, is_unset, parse_choice, shown
from ...module_utils._node.address import canonical
from .checks import all_checks

MOST_WAIVERS = 1000
LONGEST_REASON = 500
_KEYS = ("check", "reason", "gpu", "expires")
_SYNONYMS = {"expiry": "expires", "expire": "expires", "until": "expires"}


def _date(value: object) -> str:
    text = str(value).strip()
    match = re.fullmatch(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ].*)?", text) or re.fullmatch(
        r"(\d{4})(\d\d)(\d\d)", text
    )
    try:
        return datetime.date(*map(int, match.groups() if match else (0, 0, 0))).isoformat()
    except ValueError:
        raise BadInput(f"expires is {shown(value)}; write the date year first, such as 2027-01-31.") from None


def _gpu(value: object) -> str:
    text = str(value).strip().lower()
    if isinstance(value, float):
        raise BadInput(f"gpu was read as the number {value}. Put the PCI address in quotes.")
    if not (canonical(text) or re.fullmatch(r"\d{1,3}|(gpu-)?[0-9a-f]{8}(-[0-9a-f]{4,12}){4}", text)):
        raise BadInput(f"gpu is {shown(value)}; give one PCI address, UUID or index.")
    return canonical(text) or text.removeprefix("gpu-")


def _waiver(given: object) -> Json:
    if not isinstance(given, dict):
        raise BadInput(f"{shown(given)} is no waiver; write {{check: NAME, reason: TEXT}}.")
    fields = {parse_choice(_SYNONYMS.get(str(key).lower(), key), "key", _KEYS): value for key, value in given.items()}
    for key in ("check", "reason"):
        if is_unset(fields.get(key)):
            raise BadInput(f"Every waiver needs a {key}.")
    check, reason = parse_choice(fields["check"], "check", all_checks()), " ".join(str(fields["reason"]).split())
    if not all_checks()[check].waivable:
        raise BadInput(f"{check} cannot be waived: it means that something was not tested.")
    if len(reason) > LONGEST_REASON:
        raise BadInput(f"The reason has {len(reason):,} characters; the most is {LONGEST_REASON}.")
    return {
        "check": check,
        "reason": reason,
        "gpu": None if is_unset(fields.get("gpu")) else _gpu(fields["gpu"]),
        "expires": None if is_unset(fields.get("expires")) else _date(fields["expires"]),
    }


def parse_waivers(lists: Json) -> list[Json]:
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


def _names(gpus: list[Json], address: str | None) -> set[str | None]:
    gpu = next((gpu for gpu in gpus if address and gpu["pci_address"] == address), None)
    return {None, address} | ({str(gpu["index"]), (gpu["uuid"] or "").lower().removeprefix("gpu-")} if gpu else set())


def waived(finding: Finding, waivers: list[Json], gpus: list[Json], today: str) -> Finding:
    """A waiver holds through its last day, in UTC. None covers an error, which means untested."""
    if finding["status"] not in ("fail", "warn"):
        return finding
    matching = [
        waiver
        for waiver in waivers
        if waiver["check"] == finding["check"] and waiver["gpu"] in _names(gpus, finding["gpu"])
    ]
    if not matching:
        return finding
    waiver = max(matching, key=lambda waiver: waiver["expires"] or "9999")
    expired = bool(waiver["expires"] and waiver["expires"] < today)
    return finding | {"expired_waiver" if expired else "waived": {key: waiver[key] for key in ("reason", "expires")}}
