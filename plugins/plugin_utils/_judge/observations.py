"""Turns a run into *observations*: the units in which results are added to the fleet's state.

An observation is one host's validation, or one test that the run read from a node's journal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._core.event_order import Moment, RunOrder
from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.record import Record, faults_in
from ...module_utils._core.units import is_in_the_future
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.judge import judge_record
from ...module_utils._runner.journal import FleetComparison, JournalEntry, is_standalone
from .._runs.migrate_records import migrated_journal_entry
from .._runs.run import Host, Run
from .._state.apply import apply
from .._state.observation import Observation, ObservationSource, in_start_order
from .._state.state import State
from .fleet import Fleet, observation_of
from .outliers import key_of_group
from .verdict import judge_host

_MIN_VALUES_FOR_SCATTER = 4


def apply_all(state: State, observations: list[Observation]) -> None:
    """Add the observations to the state, oldest first. The journal entries that each one read go in before it."""
    for observation in in_start_order(observations, _start_of):
        for entry in journal_observations(state, observation.host):
            apply(state, entry)
        apply(state, observation)


def _start_of(observation: Observation) -> tuple[str, Moment]:
    return observation.at, observation.began


def observations_of(run: Run, fleet: Fleet) -> list[Observation]:
    """Return an observation for each validation of a host, and for the older records that a merged run has kept."""
    scatter = {
        key_of_group(group): group["deviation"] / group["median"]
        for group in fleet.groups
        if group["median"] and len(group["values"]) >= _MIN_VALUES_FOR_SCATTER
    }
    observations = replaced_observations(run)
    for host in run.hosts.values():
        observations += _kept_observations(run, host)
        observations.append(replace(_validation_observation(run, host, fleet), scatter=scatter))
    return observations


def replaced_observations(run: Run) -> list[Observation]:
    """Return an observation for each validation that a later validation of the same host in this run has replaced."""
    return [_validation_observation(run, host, None) for host in run.replaced]


def _validation_observation(run: Run, host: Host, fleet: Fleet | None) -> Observation:
    """Return a validation's observation. `fleet` is None if the host was validated again later in the same run."""
    is_judged = bool(host.verdict or run.ending or host.past)
    if fleet and (is_judged or host.is_finished):
        observation = observation_of(run, host, fleet.verdicts[host.name], fleet.peers[host.name])
        observation.cached_samples = fleet.measured[host.name]
    else:
        observation = observation_of(run, host, host.verdict or judge_host(host, [], run.began(host)[:10]), {})
    source: ObservationSource = "judged" if is_judged else "unjudged"
    return replace(
        observation, source=source, origins=run.origins(), run_was_killed=not run.ending, run_is_partial=run.partial
    )


def _kept_observations(run: Run, host: Host) -> Iterator[Observation]:
    """In a merged run, yield an observation for each earlier run from which the host has kept records."""
    by_run: dict[str, list[Record]] = defaultdict(list)
    for record in host.records.values():
        if "from_run" in record:
            original = record.copy()
            by_run[original.pop("from_run")].append(original)
    for run_id, records in by_run.items():
        earlier = Host(host.name, info=host.info)
        earlier.plan = {**host.plan, "probes": [], "began": {}, "turn": None}
        for record in records:
            earlier.add_record(record)
        started_at = min(record["started_at"] for record in records)
        # These records must sort before the host's latest validation, even if the node's clock was ahead.
        at = min(started_at, run.began(host))
        yield Observation(
            validation=f"{run_id}/{host.name}",
            run=run_id,
            at=at,
            host=earlier,
            verdict=judge_host(earlier, [], started_at[:10]),
            source="kept",
            date_is_trusted=not is_in_the_future(at),
            origins=run.origins(),
        )


def journal_observations(state: State, reader: Host) -> list[Observation]:
    """Return an observation for each entry of the node's journal that `reader` fetched and the state still lacks."""
    readers_records = {record["order"]["id"] for record in reader.records.values() if "order" in record}
    # A load's start, its result and its comparison with other nodes are entries with one id. Keep the latest.
    entries = {_order_of(entry)["id"]: entry for excerpt in reader.journal for entry in excerpt["entries"]}
    observations = []
    for entry_id, entry in entries.items():
        test = entry["record"] or entry["load"]
        if test and test["probe"] in PROBES and entry_id not in readers_records and entry_id not in state.applied_ids:
            host = _host_from_entry(entry, reader)
            comparison = entry.get("comparison") or FleetComparison(findings=[], peers={})
            verdict = judge_host(host, comparison["findings"], entry["at"][:10])
            observations.append(
                Observation(
                    validation=entry["validation"],
                    run=entry["run"],
                    at=entry["at"],
                    host=host,
                    verdict=verdict,
                    source="journal",
                    date_is_trusted=False,
                    peers=comparison["peers"],
                    first_found=entry.get("first_found", {}),
                )
            )
    return in_start_order(observations, _start_of)


def _order_of(entry: JournalEntry) -> RunOrder:
    test = entry["record"] or entry["load"]
    order = test["order"] if test else None
    assert order, "a journal gives each entry its order"
    return order


def _host_from_entry(entry: JournalEntry, reader: Host) -> Host:
    """Return a `Host` that holds just this journal entry: a probe's record, or a load that never finished."""
    entry = migrated_journal_entry(entry)
    host = Host(reader.name, info=entry["info"])
    host.plan |= {"level": entry["level"], "began": _order_of(entry)["began"], "waivers": reader.plan["waivers"]}
    host.plan["is_standalone"] = is_standalone(entry["run"])
    if record := entry["record"]:
        record = _under_stricter_thresholds(record, reader)
        host.plan |= {"thresholds": record["thresholds"], "model_thresholds": record["model_thresholds"]}
        host.add_record(record)
    elif load := entry["load"]:
        died = problem(CANCELLED, "The node's journal has its start, but not its end: the node or the process died.")
        host.problems.append({**died, "loads": [load]})
    return host


def _under_stricter_thresholds(record: Record, reader: Host) -> Record:
    """Judge a record from the node's journal under this run's thresholds too. Return the version with more faults.

    Someone may have run the probe by hand with no thresholds. That pass must not clear what this run would still fail.
    """
    thresholds = record["thresholds"] | reader.plan["thresholds"]
    by_model = record["model_thresholds"] | reader.plan["model_thresholds"]
    if (thresholds, by_model) == (record["thresholds"], record["model_thresholds"]):
        return record
    judged_again = judge_record(PROBES[record["probe"]], record, thresholds, by_model)
    return judged_again if faults_in(judged_again) > faults_in(record) else record
