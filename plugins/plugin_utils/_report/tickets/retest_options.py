"""Works out which probes found a host's faults, and the options with which they repeat the same tests."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import NamedTuple, cast

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict
from ....module_utils._core.probe import BESIDE_JOBS, Level
from ....module_utils._core.problem import LOST
from ....module_utils._core.record import Record
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ....module_utils._replay.record import DEFAULT_SEED
from ....module_utils._rules.controller_checks import GONE, GROWTH, HOT_RACK, REPEAT, SWAPPED
from ..._judge.retests import options_for
from ..._runs.run import Host
from ..._settings.plan import partly_set_options
from ..._state.opening import minimum_retests, other_probes_that_clear
from .redaction import for_a_vendor

_PATH_OPTIONS = ("python", "host_root", "kernel_log")
_SEEN_WITHOUT_A_LOAD = {check.name for check in (LOST, GONE, REPEAT, SWAPPED)}
_PROBE_OF_METRIC = {
    (scope.kind, metric.key): name
    for name, probe in PROBES.items()
    for scope in probe.judging.scopes
    for metric in scope.metrics
}


class RetestPlan(NamedTuple):
    level: Level
    options: dict[str, Json]  # By probe. If empty, the level's probes run with the inventory's options.
    shared_options: Json  # the options for all probes
    withheld: list[str]  # the names of environment variables that were left out because they may hold a secret


def planned_options(host: Host) -> Mapping[str, Json]:
    """Return the options by probe. None are known if a play called the modules itself, or if the host was deferred."""
    probes = host.plan["probes"]
    return probes if isinstance(probes, Mapping) else {}


def node_paths_of(host: Host) -> Json:
    """Return the options that told the run where the node's Python, sys/ and kernel log are."""
    every = reversed(list(planned_options(host).values()))
    return {key: options[key] for options in every for key in _PATH_OPTIONS if options.get(key)}


@functools.lru_cache(maxsize=256)  # options_for is slow, and most hosts have the same parameters.
def _fewest_options(name: str, parameters: str) -> Json:
    probe = PROBES[name]
    return {
        key: value
        for key, value in options_for(probe, json.loads(parameters)).items()
        if key not in probe.options.joined
    }


def _options_from_parameters(name: str, parameters: Json) -> Json:
    """Return the options that make the probe run with these saved parameters at the level `standard`."""
    fewest = _fewest_options(name, json.dumps(parameters | ({"seed": 0} if "seed" in parameters else {})))
    if (soak_seed := PROBES[name].options.soak_seed) and parameters.get(soak_seed) not in (None, DEFAULT_SEED):
        fewest = fewest | {soak_seed: parameters[soak_seed]}
    return fewest | {key: parameters[key] for key in ("seed", "inject") if parameters.get(key)}


def _options_from_plan(name: str, planned: Json, record: Record | None, level: Level) -> Json:
    probe = PROBES[name]
    # The retest may use another level than the run did. So that its level changes nothing, give the default value of
    # each option that this level sets.
    options = {
        key: probe.options.arguments[key].get("default") for key in probe.options.levels.get(level, {})
    } | planned
    if record and "seed" in record["parameters"]:
        options["seed"] = record["parameters"]["seed"]
    return {key: value for key, value in options.items() if key not in probe.options.variables and value is not None}


def _probes_behind(found: Finding, ran: list[str]) -> list[str]:
    """Return the probes that must run to get the finding again."""
    if probe := found.get("probe"):
        return [probe]
    if (limits := found.get("bars")) and found["check"] != HOT_RACK.name:
        return [_PROBE_OF_METRIC.get((limit["subject"]["kind"], limit["metric"]), "") for limit in limits]
    passive = [name for name in ran if not PROBES[name].loads]
    return passive if passive and found["check"] in _SEEN_WITHOUT_A_LOAD else ran


def _standing_fault_parameters(host: Host, findings: list[Finding]) -> dict[str, Json]:
    """Return the parameters of the earlier tests whose faults still stand, by probe."""
    earlier = {(found["earlier"]["run"], found["earlier"]["check"]) for found in findings if "earlier" in found}
    faults = [each for each in host.past["faults"] if not each["ending"]] if host.past else []
    behind = (each for each in faults if (each["run"], each["finding"]["check"]) in earlier)
    return {str(each["probe"]): each["parameters"] or {} for each in behind if each["probe"] in PROBES}


def faults_among(findings: list[Finding]) -> list[Finding]:
    """Return the findings that make the host unfit or, if there are none, its warnings."""
    counting = list(filter(affects_verdict, findings))
    return [found for found in counting if found["status"] in UNFIT] or counting


def _records_by_probe(host: Host) -> dict[str, Record]:
    """Return one record for each probe. If a probe ran twice, prefer a record that makes the host unfit."""
    records = {record["probe"]: record for record in host.records.values()}
    return records | {record["probe"]: record for record in host.records.values() if record["status"] in UNFIT}


def _probes_to_repeat(
    host: Host, records: dict[str, Record], findings: list[Finding]
) -> tuple[set[str], dict[str, Json]]:
    """Return the probes to run again, and the saved parameters of any whose options are not in this run's plan."""
    ran = [name for name in CHOOSABLE_PROBES if name in records or name in host.plan["probes"]]
    # Take this run's findings. Treat drift from an earlier run as one of them, since it has no saved test to repeat.
    current = [found for found in findings if "earlier" not in found or "trait" in found]
    wanted = {name for found in current for name in _probes_behind(found, ran)}
    for found in current:
        if probe := PROBES.get(found.get("probe") or ""):
            wanted.update(retest.name for retest in other_probes_that_clear(found, probe))
    wanted &= CHOOSABLE_PROBES.keys()  # A later release may have saved findings of probes that this release lacks.
    saved = _standing_fault_parameters(host, findings)
    if any(found["check"] == GROWTH.name and found["gpu"] and found["status"] == "fail" for found in current):
        # Only tests under load clear a failure for a growing error counter.
        saved = {name: parameters or {} for name, parameters in minimum_retests()} | saved
    if (wanted or saved) and not any(PROBES[name].tests_gpus for name in (*wanted, *saved)):
        # Without a probe that tests GPUs, the retest would warn that the GPUs were not tested.
        wanted |= {name for name, probe in CHOOSABLE_PROBES.items() if probe.tests_gpus and not probe.loads}
    planned = planned_options(host)
    for name in wanted & records.keys():
        if name not in planned or "from_run" in records[name]:
            saved.setdefault(name, records[name]["parameters"])
    return wanted | saved.keys(), saved


def _without_repeats(options: Json, record: Record | None, host: Host, shared_options: Json) -> Json:
    """Drop empty lists, and the options and thresholds that the retest command already sets for all probes."""
    # The record's thresholds are those that gave the verdict, even if the run was judged again.
    used = record["thresholds"] if record else options.get("thresholds", {})
    own = {
        key: value
        for key, value in options.items()
        if value != [] and key != "thresholds" and (key, value) not in shared_options.items()
    }
    if differing := {key: value for key, value in used.items() if value != host.plan["thresholds"].get(key)}:
        own["thresholds"] = differing
    return own


def retest_plan_for(host: Host, findings: list[Finding]) -> RetestPlan:
    records = _records_by_probe(host)
    wanted, saved_parameters = _probes_to_repeat(host, records, findings)
    level = cast(Level, host.plan["level"] or "standard")
    needs_a_new_load = level in BESIDE_JOBS and any(PROBES[name].loads for name in wanted - records.keys())
    if any(PROBES[name].loads for name in saved_parameters) or needs_a_new_load:
        level = "standard"

    planned, shared_options = planned_options(host), node_paths_of(host)
    options, withheld = {}, []
    for name in CHOOSABLE_PROBES:
        if name not in wanted:
            continue
        if name in saved_parameters:
            own = _options_from_parameters(name, saved_parameters[name]) if saved_parameters[name] else {}
        else:
            own = _options_from_plan(name, planned.get(name, {}), records.get(name), level)
        own, secrets = for_a_vendor(own)
        withheld += secrets
        options[name] = _without_repeats(own, records.get(name), host, shared_options)
    for option, set_for, _unset_for in partly_set_options({"all": shared_options, **options}, options):
        # Some options, such as `gpus` and `host_root`, are refused unless all probes have them, so set them for all.
        # For `gpus` use "all", because a standing fault may be on any GPU.
        shared_options[option] = "all" if option == "gpus" else options[set_for][option]
    return RetestPlan(level, options, shared_options, list(dict.fromkeys(withheld)))
