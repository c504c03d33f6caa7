"""The observations that a run holds: its validations, and what the nodes' journals told it."""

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
from ...module_utils._runner.journal import JournalEntry, is_standalone
from .._runs.run import Host, Run
from .._state.apply import apply
from .._state.observation import Observation, ObservationSource, in_start_order
from .._state.state import State
from .fleet import Fleet, observation_of
from .outliers import key_of_group
from .verdict import judge_host

_FEWEST_FOR_A_SCATTER = 4


def _start_of(observation: Observation) -> tuple[str, Moment]:
    return observation.at, observation.began


def _order_of(entry: JournalEntry) -> RunOrder:
    order = entry["record"]["order"] if entry["record"] else entry["load"] and entry["load"]["order"]
    assert order, "a journal gives each entry its order"
    return order


def _under_the_stricter_thresholds(record: Record, reader: Host) -> Record:
    """Someone may have run the probe with no thresholds. Its pass must not clear what ours would still fail."""
    thresholds = record["thresholds"] | reader.plan["thresholds"]
    by_model = record["model_thresholds"] | reader.plan["model_thresholds"]
    if (thresholds, by_model) == (record["thresholds"], record["model_thresholds"]):
        return record
    judged_again = judge_record(PROBES[record["probe"]], record, thresholds, by_model)
    return judged_again if faults_in(judged_again) > faults_in(record) else record


def _host_in(entry: JournalEntry, reader: Host) -> Host:
    """`reader` is the validation that read the journal."""
    host = Host(reader.name, info=entry["info"])
    host.plan |= {"level": entry["level"], "began": _order_of(entry)["began"], "waivers": reader.plan["waivers"]}
    host.plan["is_standalone"] = is_standalone(entry["run"])
    if record := entry["record"]:
        record = _under_the_stricter_thresholds(record, reader)
        host.plan |= {"thresholds": record["thresholds"], "model_thresholds": record["model_thresholds"]}
        host.add_record(record)
    elif load := entry["load"]:
        why = problem(CANCELLED, "The node's journal has its start, but not its end: the node or the process died.")
        host.problems.append({**why, "loads": [load]})
    return host


def journal_observations(state: State, host: Host) -> list[Observation]:
    """Without the entries that the state, or the validation itself, has from their source."""
    own = {record["order"]["id"] for record in host.records.values() if "order" in record}
    # A load's record comes after its start, and takes its place.
    entries = {_order_of(entry)["id"]: entry for excerpt in host.journal for entry in excerpt["entries"]}
    observations = []
    for entry_id, entry in entries.items():
        probe = entry["record"]["probe"] if entry["record"] else entry["load"] and entry["load"]["probe"]
        if probe in PROBES and entry_id not in own and entry_id not in state.applied_ids:
            told = _host_in(entry, host)
            verdict = judge_host(told, [], entry["at"][:10])
            observations.append(
                Observation(entry["validation"], entry["run"], entry["at"], told, verdict, "journal", False)
            )
    return in_start_order(observations, _start_of)


def _kept_by_a_merge(run: Run, host: Host) -> Iterator[Observation]:
    by_run: dict[str, list[Record]] = defaultdict(list)
    for record in (each for each in host.records.values() if "from_run" in each):
        as_it_was = record.copy()
        by_run[as_it_was.pop("from_run")].append(as_it_was)
    for run_id, records in by_run.items():
        earlier, at = Host(host.name, info=host.info), min(record["started_at"] for record in records)
        earlier.plan = {**host.plan, "probes": [], "began": {}, "turn": None}
        for record in records:
            earlier.add_record(record)
        verdict, at = judge_host(earlier, [], at[:10]), min(at, run.began(host))
        validation = f"{run_id}/{host.name}"
        yield Observation(
            validation, run_id, at, earlier, verdict, "kept", not is_in_the_future(at), origins=run.origins()
        )


def _validation(run: Run, host: Host, fleet: Fleet | None) -> Observation:
    """`fleet` is None for a validation that a later one of the same run has replaced."""
    is_judged = bool(host.verdict or run.ending or host.past)
    if fleet and (is_judged or host.is_finished):
        observation = observation_of(run, host, fleet.verdicts[host.name], fleet.peers[host.name])
        observation.measured = fleet.measured[host.name]
    else:
        observation = observation_of(run, host, host.verdict or judge_host(host, [], run.began(host)[:10]), {})
    source: ObservationSource = "judged" if is_judged else "unjudged"
    return replace(
        observation, source=source, origins=run.origins(), run_was_killed=not run.ending, run_is_partial=run.partial
    )


def observations_of(run: Run, fleet: Fleet | None) -> list[Observation]:
    """Without a `fleet`, only the validations that later ones of the same run have replaced."""
    observations = [_validation(run, host, None) for host in run.replaced]
    if fleet:
        groups = (each for each in fleet.groups if each["median"] and len(each["values"]) >= _FEWEST_FOR_A_SCATTER)
        scatter = {key_of_group(group): group["deviation"] / group["median"] for group in groups}
        for host in run.hosts.values():
            observations += [*_kept_by_a_merge(run, host), replace(_validation(run, host, fleet), scatter=scatter)]
    return observations


def fold(state: State, observations: list[Observation]) -> None:
    """Applies each, after what its node's journal told it."""
    for observation in in_start_order(observations, _start_of):
        for told in journal_observations(state, observation.host):
            apply(state, told)
        apply(state, observation)
