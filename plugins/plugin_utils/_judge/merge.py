"""Builds one run that shows the fleet as it stands, so that it can be judged and reported like any other run.

`run_from_state` builds it from the history's `State`: each host's latest results and faults. `merge` builds it from
saved runs, by replaying them into an empty `State`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from .._runs.folder import load_run
from .._runs.past import Baseline, Past, no_past, record_id, saved_sample
from .._runs.run import Host, Origin, Run
from .._state.faults import is_a_warning, matching_finding, open_faults
from .._state.identity import other_names
from .._state.observation import in_start_order
from .._state.results import latest_host
from .._state.state import State
from .baseline import baseline_from, merged_baseline
from .fleet import judge_fleet
from .observations import apply_all, observations_of
from .pasts import faults_of, hosts_left_out

Warn = Callable[[str], None]


def run_from_state(state: State, wanted: Collection[str] | None, inventory: Collection[str]) -> Run:
    """Return a run with the latest known results of the `wanted` hosts. None means all that were ever validated."""
    listed = frozenset(inventory)
    if wanted is None:
        validated = [name for name in state.hosts if state.host(name)["last_run"] or name in state.results]
        wanted = [name for name in validated if not _was_renamed(state, name, listed)]
    if not (names := list(dict.fromkeys(wanted))):
        raise BadInput("The history holds no host yet. Check gpu_report_dir and gpu_history.")
    run, origins, was_killed = Run(), dict[str, Origin](), False
    for name in names:
        if host := _host_from_state(state, name):
            results = state.results[name]
            origins |= {origin["id"]: origin for origin in results["origins"]}
            was_killed |= bool(results["latest"] and results["latest"]["run_was_killed"])
        run.hosts[name] = host or _untested_host(state, name)
    sources = sorted(origins.values(), key=lambda origin: (origin["started_at"], origin["id"]))
    run.header = _merged_header(sources, [dict(origin) for origin in sources], check_mode=False)
    run.ending = {"partial": was_killed or not all(host.is_finished for host in run.hosts.values())}
    run.left_out = hosts_left_out(state, names, inventory)
    return run


def _was_renamed(state: State, name: str, inventory: Collection[str]) -> bool:
    """Return whether the host's name is no longer in the inventory, and its machine is known under another name."""
    machine = state.host(name)["machine"]
    return bool(inventory and name not in inventory and machine and other_names(state, name, machine))


def _host_from_state(state: State, name: str) -> Host | None:
    """Return the host's latest validation, with its faults and the earlier results still in force, or else None."""
    results, stored = state.results.get(name), state.host(name)
    if not (results and (latest := results["latest"])):
        return None
    faults = faults_of(state, name, latest["machine"])
    host = latest_host(name, results, state.records, open_faults(faults, name, latest["machine"]))
    # Leave out the faults that first appeared in the latest validation's own records. Those records are judged again,
    # and would show each fault a second time.
    past_faults = [
        fault
        for fault in faults
        if fault["found_by_comparison"] or fault["first"]["validation"] != latest["validation"]
    ]
    host.past = {
        **(host.past or no_past()),
        "faults": past_faults,
        "replacements": stored["replacements"],
        "digests": stored["digests"],
    }
    if repairs := state.repairs.get(name):
        host.past["repairs"] = repairs
    if (versions := state.versions.get(name)) and versions["upgrades"]:
        host.past["versions"] = versions
    return host


def _untested_host(state: State, name: str) -> Host:
    """Return a host for which the state has no results. Its verdict will be an error."""
    stored = state.host(name)
    reason = f"Its last run, {stored['last_run']}, is gone." if stored["last_run"] else "It has never been tested."
    past: Past = {**no_past(), "machine": stored["machine"], "faults": faults_of(state, name, stored["machine"])}
    return Host(name, problems=[problem(CANCELLED, reason, "Validate it.")], past=past)


def _merged_header(origins: Iterable[Origin], sources: list[Json], check_mode: bool) -> Json:
    return {
        "id": sources[-1]["id"] if sources else "",
        "started_at": sources[-1]["started_at"] if sources else utc_now(),
        "sources": [source["id"] for source in sources] or ["history"],
        "origins": list({(origin["id"], origin["sha256"]): origin for origin in origins}.values()),
        "check_mode": check_mode,
        "label": "; ".join(dict.fromkeys(source["label"] for source in sources if source["label"])) or None,
    }


def load_merged(sources: list[str], warn: Warn = lambda _message: None) -> Run:
    return merge(list(map(load_run, sources)), warn)


def load_baseline(sources: list[str]) -> Baseline:
    run = load_merged(sources)
    return baseline_from(run, judge_fleet(run).verdicts)


def merge(runs: list[Run], warn: Warn = lambda _message: None) -> Run:
    """Join runs into one. For a host in several runs, each probe's latest result counts, as do uncleared faults."""
    runs = in_start_order(
        sorted(runs, key=lambda run: run.header["id"]),
        lambda run: (run.header["started_at"], run.header.get("began", {})),
    )
    # Each host keeps the id, date and run of its own validation, so that the merged run does not make old data new.
    for run in runs:
        for host in run.hosts.values():
            host.plan |= {
                "validation": run.validation_of(host),
                "at": run.began(host),
                "probed_by": run.probed_by(host),
            }
    hosts = _merged_hosts(runs, warn) if len(runs) > 1 or _holds_earlier_validations(runs[0]) else runs[0].hosts
    origins = (origin for run in runs for origin in run.origins())
    return Run(
        header=_merged_header(origins, [run.header for run in runs], any(run.header["check_mode"] for run in runs)),
        hosts=hosts,
        baseline=merged_baseline(runs) if len(runs) > 1 else runs[0].baseline,
        peers=_merged_peers(runs),
        left_out=sorted({name for run in runs for name in run.left_out}.difference(hosts)),
        fleet_size=max(run.fleet_size for run in runs),
        ending={"partial": any(_is_still_partial(run, hosts) for run in runs)},
        unknown_events=[event for run in runs for event in run.unknown_events],
    )


def _holds_earlier_validations(run: Run) -> bool:
    """Return whether the run also holds older results of a host, which must be merged with its latest ones.

    They come from an earlier validation in the same run, from an earlier merge, or from the node's journal.
    """
    hosts = run.hosts.values()
    has_kept_records = any(len(host.own_records) < len(host.records) for host in hosts)
    has_unapplied_journal = any(host.journal and not host.past for host in hosts)
    return bool(run.replaced) or has_kept_records or has_unapplied_journal


def _merged_hosts(runs: list[Run], warn: Warn) -> dict[str, Host]:
    state = State()
    observations = [observation for run in runs for observation in observations_of(run, judge_fleet(run))]
    # A run may also hold copies of an earlier run's faults, taken from the history or the node's journal. Marking the
    # records as applied makes the state ignore those copies. The faults are then worked out afresh from the records,
    # under thresholds that may have changed.
    for observation in observations:
        state.applied_ids.update({record_id(record, observation.validation): True for record in observation.records})
        if observation.source != "kept":
            state.applied_ids[observation.validation] = True
    apply_all(state, observations)
    hosts = {}
    in_last_run = {name: host for run in runs for name, host in run.hosts.items()}
    for name, last in in_last_run.items():
        hosts[name] = host = _host_from_state(state, name) or last
        _add_earlier_swaps(host, runs)
        _warn_of_standing_failures(host, warn)
        if _has_unknown_faults(host) and not _has_unknown_faults(last):
            warn(f"{name}: earlier findings of a later release stand, as this release cannot tell what clears them.")
    return hosts


def _add_earlier_swaps(host: Host, runs: list[Run]) -> None:
    """Add the swaps of parts that the earlier runs saw to the host's past. They are listed, but give no new warning."""
    if not host.past:
        return
    pasts = (run.hosts[host.name].past for run in runs if host.name in run.hosts)
    for swap in [swap for past in pasts if past for swap in past["swaps"]]:
        listed = [(known["before"], known["now"]) for known in host.past["swaps"]]
        if (swap["before"], swap["now"]) not in listed:
            host.past["swaps"] = [*host.past["swaps"], {**swap, "was_reported": True}]


def _warn_of_standing_failures(host: Host, warn: Warn) -> None:
    latest_findings = [finding for record in host.own_records for finding in record["findings"]]
    standing = [
        (fault["finding"]["check"], fault["probe"])
        for fault in host.past_faults
        if fault["probe"]
        and not (fault["ending"] or is_a_warning(fault) or matching_finding(fault["finding"], latest_findings))
    ]
    for check, probe in dict.fromkeys(standing):
        warn(f"{host.name}: the earlier {check} stands, as {probe} has not cleared it.")


def _has_unknown_faults(host: Host) -> bool:
    return bool(host.unknown_findings) or any(record.get("status") in UNFIT for record in host.unknown_records.values())


def _merged_peers(runs: list[Run]) -> list[list[Any]]:
    """Return the values of like parts that the runs took from the history: the latest per part and metric."""
    latest = {}
    for run in runs:
        for fields in run.peers:
            sample = saved_sample(fields)
            latest[sample.lasting_id, sample.metric, sample.platform] = fields
    return list(latest.values())


def _is_still_partial(run: Run, merged: dict[str, Host]) -> bool:
    """Return whether a run that was stopped early leaves the merge incomplete: it has hosts that no run retested.

    Only its unfinished hosts need a retest. If all look finished, it is not known what was cut short, so all need one.
    """
    unfinished = [host for host in run.hosts.values() if not host.is_finished] or list(run.hosts.values())
    return run.partial and any(merged[host.name].plan["validation"] == host.plan["validation"] for host in unfinished)
