"""The result of a public module in someone's own play: its events, and what the host's past adds to its status."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._core.finding import Finding, affects_verdict
from ...module_utils._core.units import MIB, utc_now
from ...module_utils._core.untyped import Json, from_json, to_json
from ...module_utils._judging.fleet_checks import REGRESSION
from ...module_utils._judging.history_checks import GONE, GROWTH, IDENTITY, REPEAT, SWAPPED
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.job.packing import unpack
from .._judge.judge import judge_fleet
from .._judge.recall import recall
from .._runs.past import no_past
from .._runs.run import Run
from .._settings.policy import read_waivers
from .._settings.variables import Variables, plain
from .._state.samples import samples_by_host
from .._store.history import state_of
from . import store
from .judging import history_of
from .validations import arrived_now

_OF_THE_PAST = {check.name for check in (GONE, GROWTH, IDENTITY, REGRESSION, REPEAT, SWAPPED)}
_LARGEST_EXCERPT_BYTES = 16 * MIB


def _is_ours(fact: object, key: str) -> bool:
    return isinstance(fact, Mapping) and fact.get("schema") == 1 and key in fact


def _as_saved(fact: object) -> Any:
    """As it will read back from the saved run, where a NaN is null."""
    return from_json(to_json(plain(fact)))


def events_of_a_module(host: str, result: Mapping[str, Any]) -> list[Json]:
    facts, events = result["ansible_facts"], list[Json]()
    if _is_ours(facts.get("gpu_info"), "gpus"):
        events.append({"event": "info", "host": host, "info": _as_saved(facts["gpu_info"])})
    records = [facts[probe.fact] for probe in PROBES.values() if _is_ours(facts.get(probe.fact), "probe")]
    events += [{"event": "record", "host": host, "record": _as_saved(record)} for record in records]
    if records and result.get("journal"):
        (excerpt,) = unpack(str(result["journal"]), _LARGEST_EXCERPT_BYTES)
        events.append({"event": "journal", "host": host, "journal": excerpt})
    return events


def findings_of_the_past(
    name: str, result: Mapping[str, Any], variables: Variables, warn: Callable[[str], None], inventory: Collection[str]
) -> list[tuple[Finding, set[str | None]]]:
    """What the report will add to the module's own findings, each with the probes that could clear it.

    Raises BadInput.
    """
    facts, waivers = store.run_facts(), read_waivers(variables)
    target = {"event": "target", "host": name, "validation": store.new_id(), "began": facts.began}
    run = Run({"id": facts.id, "started_at": utc_now()}, replaced=store.MODULE_RUNS.read(name) or [])
    host = run.apply([target, *map(arrived_now, events_of_a_module(name, result))]).hosts[name]
    host.past, measured = {**no_past(), "waivers": waivers}, samples_by_host(run)
    with state_of(history_of(variables, warn)) as state:
        recall(state, run, measured, inventory)
    verdict = judge_fleet(run, measured=measured).verdicts[name]
    store.MODULE_WAIVERS.write(waivers, name)
    store.MODULE_RUNS.write([*run.replaced, replace(host, past=None)], name)

    def probes_behind(finding: Finding) -> set[str | None]:
        faults = host.past["faults"] if host.past and "earlier" in finding else []
        return {
            each["probe"]
            for each in faults
            if not each["ending"] and each["finding"]["check"] == finding["earlier"]["check"]
        }

    return [
        (finding, probes_behind(finding))
        for finding in filter(affects_verdict, verdict["findings"])
        if (not finding["earlier"]["planned"] if "earlier" in finding else finding["check"] in _OF_THE_PAST)
    ]
