"""What a host is judged by: its thresholds, those for GPU models, and its waivers.

Waivers: findings that the operator has accepted, with a reason and perhaps until a date.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

from ...module_utils._core.address import canonical_address
from ...module_utils._core.finding import check_named
from ...module_utils._core.input import BadInput, is_unset, parse_choice, parse_date, shown
from ...module_utils._core.subject import KINDS, PART_KINDS, Subject, kind_noun
from ...module_utils._core.threshold import limits_for, model_words
from ...module_utils._core.untyped import Json
from ...module_utils._probes.declarations import THRESHOLDS, all_checks, parse_thresholds
from .names import PREFIX, SETTINGS, SPLITTABLE_SETTINGS, intended_name, misspelling_warnings
from .variables import Variables, as_mapping, parse_structured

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


_REGISTERED = ("plan", "job", "outcome", "result", "rounds", "wave", "tally")


class Policy(TypedDict):
    thresholds: Json
    model_thresholds: dict[str, Json]
    waivers: list[Waiver]


def _own_variables(variables: Variables, warn: Callable[[str], None]) -> Json:
    """gpu_validate_<threshold>. A misspelt one is refused, because the node might pass without it."""
    found = {}
    for name in variables.names(PREFIX):
        key = name[len(PREFIX) :].lower()
        if key in THRESHOLDS:
            if key in found:
                raise BadInput(f"{PREFIX}{key} is set twice, in different letter case.")
            found[key] = variables.get(name)
        elif not (name.removeprefix(PREFIX) in SETTINGS + _REGISTERED or key.startswith(SPLITTABLE_SETTINGS)):
            if (meant := intended_name(name)) and not meant.startswith(PREFIX):
                warn(f"{name} has no effect. Did you mean {meant}?")
                continue
            nearest = difflib.get_close_matches(key, [*THRESHOLDS, *SETTINGS], n=1, cutoff=0.7)
            if nearest:
                raise BadInput(f"Unknown variable {name}. Did you mean {PREFIX}{nearest[0]}?")
            warn(f"{name} is no setting or threshold of fleetcheck.gpu, and has no effect.")
    return found


def _model_thresholds(variables: Variables) -> dict[str, Json]:
    """The variables are joined. Their names say nothing of which should win, so they must not disagree."""
    joined: dict[str, Json] = {}
    first_given: dict[tuple[frozenset[str], str], tuple[str, object]] = {}
    for name in variables.names(f"{PREFIX}model_thresholds"):
        for model, given in variables.mapping(name).items():
            if not (words := frozenset(model_words(str(model)))):
                raise BadInput(f"{name} has the model {shown(model)}; give words of its name, such as H100.")
            thresholds = parse_thresholds(as_mapping(given, f"{name}.{model}"))
            for key, value in thresholds.items():
                other, its_value = first_given.setdefault((words, key), (name, value))
                if other != name and its_value != value:
                    raise BadInput(
                        f"{other} and {name} disagree on {key} for {model}: {shown(its_value)} and {shown(value)}."
                    )
            joined[str(model)] = joined.get(str(model), {}) | thresholds
    return joined


def _thresholds(variables: Variables, warn: Callable[[str], None]) -> Policy:
    thresholds = parse_thresholds(variables.mapping(f"{PREFIX}thresholds"))
    return {
        "thresholds": thresholds | parse_thresholds(_own_variables(variables, warn)),
        "model_thresholds": _model_thresholds(variables),
        "waivers": [],
    }


def read_waivers(variables: Variables) -> list[Waiver]:
    return parse_waivers(
        {name: parse_structured(variables.get(name), name) for name in variables.names(f"{PREFIX}waivers")}
    )


def read_policy(variables: Variables, warn: Callable[[str], None]) -> Policy:
    """What -e gives wins, as it does over a saved run."""
    for message in misspelling_warnings(variables):
        warn(message)
    standing = _thresholds(variables.without_extra(PREFIX), warn)
    extra = _thresholds(variables.only_extra(PREFIX), warn)
    for key, value in parse_thresholds(_own_variables(variables.without_extra(PREFIX), lambda _message: None)).items():
        if (used := extra["thresholds"].get(key, value)) != value:
            warn(override_note(key, used, "-e", value, f"in {PREFIX}{key}"))
    # A blank, as a script's unset variable gives, must not take a model's floor away.
    blanks = {key: None for key, value in extra["thresholds"].items() if value is None}
    extra["thresholds"] = {key: value for key, value in extra["thresholds"].items() if key not in blanks}
    standing["thresholds"] |= blanks
    for message in model_override_notes(standing, extra):
        warn(message)
    return {**override_policy(standing, extra), "waivers": read_waivers(variables)}


def override_note(key: str, used: object, source: str, unused: object, place: str) -> str:
    now = "its default" if used is None else shown(used)
    return f"{key} is {now}, from {source}, and not the {shown(unused)} that was set {place}."


def _given_for(policy: Policy, model: str) -> Mapping[str, object]:
    return limits_for(policy["thresholds"], policy["model_thresholds"], model).given


def model_override_notes(earlier: Policy, later: Policy, source: str = "-e") -> Iterator[str]:
    """Says which value is used where a later threshold displaces a model's own, which otherwise wins."""
    for model, thresholds in earlier["model_thresholds"].items():
        for key, value in thresholds.items():
            if (used := _given_for(later, model).get(key, value)) != value:
                yield override_note(key, used, source, value, f"for {model}")


def override_policy(earlier: Policy, later: Policy) -> Policy:
    """The later thresholds win key by key, also over those for a model. The later waivers are added."""
    given = later["thresholds"]
    saved = {
        model: {key: value for key, value in thresholds.items() if key not in _given_for(later, model)}
        for model, thresholds in earlier["model_thresholds"].items()
    }
    by_model = saved | {model: saved.get(model, {}) | new for model, new in later["model_thresholds"].items()}
    renewed = [(waiver["check"], waiver["gpu"], waiver["part"]) for waiver in later["waivers"]]
    kept = [waiver for waiver in earlier["waivers"] if (waiver["check"], waiver["gpu"], waiver["part"]) not in renewed]
    return {
        "thresholds": earlier["thresholds"] | given,
        "model_thresholds": by_model,
        "waivers": kept + later["waivers"],
    }
