"""Which probes found a host's faults, and with which options they would do just that again."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import NamedTuple, cast

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict
from ....module_utils._core.probe import Level
from ....module_utils._core.problem import LOST
from ....module_utils._core.record import Record
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import GONE, GROWTH, HOT_RACK, REPEAT, SWAPPED
from ..._judge.retests import options_for
from ..._runs.run import Host
from ..._settings.plan import partly_set_options
from ..._state.opening import minimum_retests
from .redaction import for_a_vendor

_PLACES = ("python", "host_root", "kernel_log")
_SEEN_WITHOUT_A_LOAD = {check.name for check in (LOST, GONE, REPEAT, SWAPPED)}
_PROBE_OF_METRIC = {
    (scope.kind, metric.key): name
    for name, probe in PROBES.items()
    for scope in probe.scopes
    for metric in scope.metrics
}


class Retrial(NamedTuple):
    level: Level
    options: dict[str, Json]  # by probe. With none, the level's probes run as the inventory says.
    places: Json  # the options that all share
    withheld: list[str]  # the names of what the options lack, because it may be a secret


def planned_options(host: Host) -> Mapping[str, Json]:
    """By probe. A play that calls the modules itself has no plan, and a deferred host's holds only names."""
    probes = host.plan["probes"]
    return probes if isinstance(probes, Mapping) else {}


def places_of(host: Host) -> Json:
    """Where the run found the node's Python, its sys/ and its kernel log, if it was told."""
    every = reversed(list(planned_options(host).values()))
    return {key: options[key] for options in every for key in _PLACES if options.get(key)}


@functools.lru_cache(maxsize=256)  # The search for the fewest options is slow, and a fleet has few sets of them.
def _fewest_options(name: str, parameters: str) -> Json:
    probe = PROBES[name]
    return {
        key: value
        for key, value in options_for(probe, json.loads(parameters)).items()
        if key not in probe.joined_options
    }


def _as_hard_as(name: str, parameters: Json) -> Json:
    """At the standard level."""
    fewest = _fewest_options(name, json.dumps(parameters | ({"seed": 0} if "seed" in parameters else {})))
    return fewest | {key: parameters[key] for key in ("seed", "inject") if parameters.get(key)}


def _as_planned(name: str, planned: Json, record: Record | None, level: Level) -> Json:
    probe = PROBES[name]
    # Where this is another level than the run's, its own options must not take the place of the defaults.
    options = {key: probe.arguments[key].get("default") for key in probe.levels.get(level, {})} | planned
    if record and "seed" in record["parameters"]:
        options["seed"] = record["parameters"]["seed"]
    return {key: value for key, value in options.items() if key not in probe.variables and value is not None}


def _probes_behind(found: Finding, ran: list[str]) -> list[str]:
    if probe := found.get("probe"):
        return [probe]
    if (bars := found.get("bars")) and found["check"] != HOT_RACK.name:
        return [_PROBE_OF_METRIC.get((bar["subject"]["kind"], bar["metric"]), "") for bar in bars]
    passive = [name for name in ran if not PROBES[name].loads]
    return passive if passive and found["check"] in _SEEN_WITHOUT_A_LOAD else ran


def _standing(host: Host, findings: list[Finding]) -> dict[str, Json]:
    """The parameters of the earlier tests whose faults stand, by probe."""
    earlier = {(found["earlier"]["run"], found["earlier"]["check"]) for found in findings if "earlier" in found}
    faults = [each for each in host.past["faults"] if not each["ending"]] if host.past else []
    behind = (each for each in faults if (each["run"], each["finding"]["check"]) in earlier)
    return {str(each["probe"]): each["parameters"] or {} for each in behind if each["probe"] in PROBES}


def faults_among(findings: list[Finding]) -> list[Finding]:
    """What makes the host unfit, or else its warnings."""
    counting = list(filter(affects_verdict, findings))
    return [found for found in counting if found["status"] in UNFIT] or counting


def retrial_of(host: Host, findings: list[Finding]) -> Retrial:
    records = {record["probe"]: record for record in host.records.values() if record["status"] in UNFIT}
    records = {record["probe"]: record for record in host.records.values()} | records
    ran = [name for name in PROBES if name in records or name in host.plan["probes"]]
    # A warning of drift stands, but no one probe found it.
    current = [found for found in findings if "earlier" not in found or "trait" in found]
    wanted = {name for found in current for name in _probes_behind(found, ran)}
    wanted &= PROBES.keys()  # A later release may have saved the findings of others.
    planned, unplanned = planned_options(host), _standing(host, findings)
    if any(found["check"] == GROWTH.name and found["gpu"] and found["status"] == "fail" for found in current):
        unplanned = {
            name: parameters or {} for name, parameters in minimum_retests()
        } | unplanned  # Only loads clear it.
    if (wanted or unplanned) and not any(PROBES[name].tests_gpus for name in (*wanted, *unplanned)):
        # With no probe of the GPUs themselves, the run would warn that they were not tested.
        wanted |= {name for name, probe in PROBES.items() if probe.tests_gpus and not probe.loads}
    for name in wanted & records.keys():
        if name not in planned or "from_run" in records[name]:
            unplanned.setdefault(name, records[name]["parameters"])
    own_level = cast(Level, host.plan["level"] or "standard")
    level = "standard" if any(PROBES[name].loads for name in unplanned) else own_level

    places, options, withheld = places_of(host), {}, []
    for name in (each for each in PROBES if each in wanted or each in unplanned):
        if name in unplanned:
            own = _as_hard_as(name, unplanned[name]) if unplanned[name] else {}
        else:
            own = _as_planned(name, planned.get(name, {}), records.get(name), level)
        own, kept_back = for_a_vendor(own)
        own = {key: value for key, value in own.items() if value != []}
        withheld += kept_back
        # The record's are those of the verdict, also where the run was judged again.
        used = records[name]["thresholds"] if name in records else own.get("thresholds", {})
        differing = {key: value for key, value in used.items() if value != host.plan["thresholds"].get(key)}
        own = {key: value for key, value in own.items() if key != "thresholds" and (key, value) not in places.items()}
        options[name] = own | ({"thresholds": differing} if differing else {})
    for option, set_for, _unset_for in partly_set_options({"all": places, **options}, options):
        # The command would be refused without a value for every probe. A standing fault may be on any GPU.
        places[option] = "all" if option == "gpus" else options[set_for][option]
    return Retrial(level, options, places, list(dict.fromkeys(withheld)))
