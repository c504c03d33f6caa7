"""A host's policy, which is what its measurements are judged by: thresholds, thresholds by GPU model, and waivers.

A waiver is a finding that the operator has accepted, with a reason and perhaps a last day.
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
from .names import PREFIX, REGISTERED, SETTINGS, SPLITTABLE_SETTINGS, intended_name, misspelling_warnings
from .variables import Variables, as_list, as_mapping, ignore_warning, parse_structured

MOST_WAIVERS = 1000
_MAX_REASON_LENGTH = 500
_WAIVER_KEYS = ("check", "reason", "gpu", *PART_KINDS, "expires")
_SYNONYMS = {"expiry": "expires", "expire": "expires", "until": "expires"}


class Waiver(TypedDict):
    """A finding that the operator accepts. If it names no `gpu` or `part`, it waives the check on the whole host."""

    check: str
    reason: str
    gpu: str | None  # a PCI address, a UUID or an index
    part: Subject | None
    expires: str | None


def _parse_gpu(value: object) -> str:
    text = str(value).strip().lower()
    if isinstance(value, float):
        raise BadInput(f"gpu was read as the number {value}. Put the PCI address in quotes.")
    if not (canonical_address(text) or re.fullmatch(r"\d{1,3}|(gpu-)?[0-9a-f]{8}(-[0-9a-f]{4,12}){4}", text)):
        raise BadInput(f"gpu is {shown(value)}; give one PCI address, UUID or index.")
    return canonical_address(text) or text.removeprefix("gpu-")


def _parse_check(value: object) -> str:
    name = str(value).strip().lower()
    # "site.<name>" is a placeholder for all the site's own checks. A waiver must name one real check.
    if "<" in name or not check_named(name):
        name = parse_choice(value, "check", [known for known in all_checks() if "<" not in known])
    if (check := check_named(name)) and not check.waivable:
        raise BadInput(f"{name} cannot be waived: it means that something was not tested.")
    return name


def _parse_part(fields: Json) -> Subject | None:
    """Return the link, port or other part that a waiver names. Return None if it names a GPU or nothing."""
    named = [kind for kind in KINDS if not is_unset(fields.get(kind))]
    if len(named) > 1:
        raise BadInput(f"It names a {kind_noun(named[0])} and a {kind_noun(named[1])}. Write a waiver for each.")
    if not named or named[0] == "gpu":
        return None
    if isinstance(fields[named[0]], (list, dict)):
        raise BadInput(f"{named[0]} is {shown(fields[named[0]])}; give one, as its finding names it.")
    return {"kind": named[0], "id": str(fields[named[0]]).strip()}


def _parse_waiver(given: object) -> Waiver:
    if not isinstance(given, dict):
        raise BadInput(f"{shown(given)} is no waiver; write {{check: NAME, reason: TEXT}}.")
    fields: Json = {
        parse_choice(_SYNONYMS.get(str(key).lower(), key), "key", _WAIVER_KEYS): value for key, value in given.items()
    }
    for key in ("check", "reason"):
        if is_unset(fields.get(key)):
            raise BadInput(f"Every waiver needs a {key}.")
    check, reason = _parse_check(fields["check"]), " ".join(str(fields["reason"]).split())
    if len(reason) > _MAX_REASON_LENGTH:
        raise BadInput(f"The reason has {len(reason):,} characters; the most is {_MAX_REASON_LENGTH}.")
    return {
        "check": check,
        "reason": reason,
        "gpu": None if is_unset(fields.get("gpu")) else _parse_gpu(fields["gpu"]),
        "part": _parse_part(fields),
        "expires": None if is_unset(fields.get("expires")) else parse_date(fields["expires"], "expires"),
    }


def parse_waivers(lists: Json) -> list[Waiver]:
    """Return the waivers of several variables as one list. `lists` maps each variable's name to its value."""
    given = [
        (f"{name}, entry {number}", entry)
        for name, value in lists.items()
        for number, entry in enumerate(as_list(value), 1)
    ]
    if len(given) > MOST_WAIVERS:
        raise BadInput(f"A host has {len(given):,} waivers; the most is {MOST_WAIVERS:,}.")
    waivers = []
    for where, entry in given:
        try:
            waivers.append(_parse_waiver(entry))
        except BadInput as error:
            raise BadInput(f"In {where}: {error}") from None
    return waivers


class Policy(TypedDict):
    thresholds: Json
    model_thresholds: dict[str, Json]
    waivers: list[Waiver]


def _threshold_variables(variables: Variables, warn: Callable[[str], None]) -> Json:
    """Return the values of the variables gpu_validate_<threshold>, keyed by threshold.

    A misspelt name is refused, because the node might pass without that threshold.
    """
    values = {}
    for name in variables.names(PREFIX):
        key = name[len(PREFIX) :].lower()
        if key in THRESHOLDS:
            if key in values:
                raise BadInput(f"{PREFIX}{key} is set twice, in different letter case.")
            values[key] = variables.get(name)
        elif not (name.removeprefix(PREFIX) in SETTINGS + REGISTERED or key.startswith(SPLITTABLE_SETTINGS)):
            if (intended := intended_name(name)) and not intended.startswith(PREFIX):
                warn(f"{name} has no effect. Did you mean {intended}?")
            elif nearest := difflib.get_close_matches(key, [*THRESHOLDS, *SETTINGS], n=1, cutoff=0.7):
                raise BadInput(f"Unknown variable {name}. Did you mean {PREFIX}{nearest[0]}?")
            else:
                warn(f"{name} is no setting or threshold of fleetcheck.gpu, and has no effect.")
    return values


def _model_thresholds(variables: Variables) -> dict[str, Json]:
    """Join all variables gpu_validate_model_thresholds*. Raise BadInput if two give one threshold different values."""
    joined: dict[str, Json] = {}
    first_given: dict[tuple[frozenset[str], str], tuple[str, object]] = {}
    for name in variables.names(f"{PREFIX}model_thresholds"):
        for model, given in variables.mapping(name).items():
            if not (words := frozenset(model_words(str(model)))):
                raise BadInput(f"{name} has the model {shown(model)}; give words of its name, such as H100.")
            thresholds = parse_thresholds(as_mapping(given, f"{name}.{model}"))
            for key, value in thresholds.items():
                other, other_value = first_given.setdefault((words, key), (name, value))
                if other != name and other_value != value:
                    raise BadInput(
                        f"{other} and {name} disagree on {key} for {model}: {shown(other_value)} and {shown(value)}."
                    )
            joined[str(model)] = joined.get(str(model), {}) | thresholds
    return joined


def _policy_without_waivers(variables: Variables, warn: Callable[[str], None]) -> Policy:
    thresholds = parse_thresholds(variables.mapping(f"{PREFIX}thresholds"))
    return {
        "thresholds": thresholds | parse_thresholds(_threshold_variables(variables, warn)),
        "model_thresholds": _model_thresholds(variables),
        "waivers": [],
    }


def read_waivers(variables: Variables) -> list[Waiver]:
    names = variables.names(f"{PREFIX}waivers")
    return parse_waivers({name: parse_structured(variables.get(name), name) for name in names})


def read_policy(variables: Variables, warn: Callable[[str], None]) -> Policy:
    """Return the host's policy. A threshold from -e overrides the inventory's, and a warning says so."""
    for message in misspelling_warnings(variables):
        warn(message)
    inventory_variables = variables.without_extra(PREFIX)
    inventory = _policy_without_waivers(inventory_variables, warn)
    extra = _policy_without_waivers(variables.only_extra(PREFIX), warn)
    for key, value in parse_thresholds(_threshold_variables(inventory_variables, ignore_warning)).items():
        if (used := extra["thresholds"].get(key, value)) != value:
            warn(override_note(key, used, "-e", value, f"in {PREFIX}{key}"))
    # An empty value in -e often comes from an unset shell variable. It resets the general threshold to its default, but
    # must not override a threshold for a GPU model. So treat it as if it came from the inventory.
    blanks = {key: None for key, value in extra["thresholds"].items() if value is None}
    extra["thresholds"] = {key: value for key, value in extra["thresholds"].items() if key not in blanks}
    inventory["thresholds"] |= blanks
    for message in model_override_notes(inventory, extra):
        warn(message)
    return {**override_policy(inventory, extra), "waivers": read_waivers(variables)}


def override_note(key: str, used: object, source: str, unused: object, unused_where: str) -> str:
    """Return the sentence that tells the user which of two values of a threshold is used."""
    used_text = "its default" if used is None else shown(used)
    return f"{key} is {used_text}, from {source}, and not the {shown(unused)} that was set {unused_where}."


def _thresholds_for(policy: Policy, model: str) -> Mapping[str, object]:
    return limits_for(policy["thresholds"], policy["model_thresholds"], model).given


def model_override_notes(base: Policy, overriding: Policy, source: str = "-e") -> Iterator[str]:
    """Yield a message for each of `base`'s per-model thresholds to which `overriding` gives another value."""
    for model, thresholds in base["model_thresholds"].items():
        for key, value in thresholds.items():
            if (used := _thresholds_for(overriding, model).get(key, value)) != value:
                yield override_note(key, used, source, value, f"for {model}")


def _waived_item(waiver: Waiver) -> tuple[str, str | None, Subject | None]:
    return waiver["check"], waiver["gpu"], waiver["part"]


def override_policy(base: Policy, overriding: Policy) -> Policy:
    """Return `base` with `overriding` laid over it.

    A threshold in `overriding` wins even over a threshold by model in `base`. The waivers of both count, and
    `overriding` wins where both waive the same check on the same part.
    """
    by_model = {
        model: {key: value for key, value in thresholds.items() if key not in _thresholds_for(overriding, model)}
        for model, thresholds in base["model_thresholds"].items()
    }
    for model, thresholds in overriding["model_thresholds"].items():
        by_model[model] = by_model.get(model, {}) | thresholds
    renewed = list(map(_waived_item, overriding["waivers"]))
    kept = [waiver for waiver in base["waivers"] if _waived_item(waiver) not in renewed]
    return {
        "thresholds": base["thresholds"] | overriding["thresholds"],
        "model_thresholds": by_model,
        "waivers": kept + overriding["waivers"],
    }
