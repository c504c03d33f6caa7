"""What a host is judged by: its thresholds, those for GPU models, and its waivers."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.threshold import limits_for, model_words
from ...module_utils._core.untyped import Json
from ...module_utils._probes.declarations import THRESHOLDS, parse_thresholds
from .names import JOINED, PREFIX, SETTINGS, meant_by, near_misses
from .variables import Variables, as_mapping, structured
from .waivers import Waiver, parse_waivers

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
        elif not (name.removeprefix(PREFIX) in SETTINGS + _REGISTERED or key.startswith(JOINED)):
            if (meant := meant_by(name)) and not meant.startswith(PREFIX):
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
    return parse_waivers({name: structured(variables.get(name), name) for name in variables.names(f"{PREFIX}waivers")})


def read_policy(variables: Variables, warn: Callable[[str], None]) -> Policy:
    """What -e gives wins, as it does over a saved run."""
    for message in near_misses(variables):
        warn(message)
    standing = _thresholds(variables.without_extra(PREFIX), warn)
    extra = _thresholds(variables.only_extra(PREFIX), warn)
    for key, value in parse_thresholds(_own_variables(variables.without_extra(PREFIX), lambda _message: None)).items():
        if (used := extra["thresholds"].get(key, value)) != value:
            warn(displaced(key, used, "-e", value, f"in {PREFIX}{key}"))
    # A blank, as a script's unset variable gives, must not take a model's floor away.
    blanks = {key: None for key, value in extra["thresholds"].items() if value is None}
    extra["thresholds"] = {key: value for key, value in extra["thresholds"].items() if key not in blanks}
    standing["thresholds"] |= blanks
    for message in set_aside(standing, extra):
        warn(message)
    return {**overridden(standing, extra), "waivers": read_waivers(variables)}


def displaced(key: str, used: object, source: str, unused: object, place: str) -> str:
    now = "its default" if used is None else shown(used)
    return f"{key} is {now}, from {source}, and not the {shown(unused)} that was set {place}."


def _given_for(policy: Policy, model: str) -> Mapping[str, object]:
    return limits_for(policy["thresholds"], policy["model_thresholds"], model).given


def set_aside(earlier: Policy, later: Policy, source: str = "-e") -> Iterator[str]:
    """Says which value is used where a later threshold displaces a model's own, which otherwise wins."""
    for model, thresholds in earlier["model_thresholds"].items():
        for key, value in thresholds.items():
            if (used := _given_for(later, model).get(key, value)) != value:
                yield displaced(key, used, source, value, f"for {model}")


def overridden(earlier: Policy, later: Policy) -> Policy:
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
