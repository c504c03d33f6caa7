"""The fleet as a state has it, in the form of one run. That state is the history, or a fold of some saved runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from .._runs.folder import load_run
from .._runs.past import Baseline, no_past, record_id
from .._runs.run import Host, Origin, Run
from .._state.faults import is_a_warning, matching_finding, open_faults
from .._state.identity import other_names
from .._state.observation import in_start_order
from .._state.results import latest_host
from .._state.state import State
from .baseline import baseline_from, merged_baseline
from .fleet import judge_fleet
from .observations import fold, observations_of
from .pasts import faults_of, hosts_left_out

Warn = Callable[[str], None]


def host_as_it_stands(state: State, name: str) -> Host | None:
    """Its latest validation, the earlier results that are still in force, and its faults. None if it has had none."""
    results, known = state.results.get(name), state.host(name)
    if not (results and (latest := results["latest"])):
        return None
    machine = latest["machine"]
    faults = faults_of(state, name, machine)
    host = latest_host(name, results, state.records, open_faults(faults, name, machine))
    # What only its latest validation has found is in its records, and may be judged again.
    earlier = [
        each for each in faults if each["found_by_comparison"] or each["first"]["validation"] != latest["validation"]
    ]
    host.past = {
        **(host.past or no_past()),
        "faults": earlier,
        "replacements": known["replacements"],
        "digests": known["digests"],
    }
    return host


def _header(origins: Iterable[Origin], sources: list[Json], check_mode: bool) -> Json:
    return {
        "id": sources[-1]["id"] if sources else "",
        "started_at": sources[-1]["started_at"] if sources else utc_now(),
        "sources": [source["id"] for source in sources] or ["history"],
        "origins": list({(each["id"], each["sha256"]): each for each in origins}.values()),
        "check_mode": check_mode,
        "label": "; ".join(dict.fromkeys(source["label"] for source in sources if source["label"])) or None,
    }


def _was_renamed(state: State, name: str, inventory: Collection[str]) -> bool:
    """Only an inventory can tell this from two names that lead to one machine by mistake."""
    machine = state.host(name)["machine"]
    return bool(inventory and name not in inventory and machine and other_names(state, name, machine))


def run_from_state(state: State, wanted: Collection[str] | None, inventory: Collection[str]) -> Run:
    """`wanted` names the hosts. By default they are all that have been validated."""
    listed = frozenset(inventory)
    validated = [name for name in state.hosts if state.host(name)["last_run"] or name in state.results]
    validated = [name for name in validated if not _was_renamed(state, name, listed)]
    if not (names := list(dict.fromkeys(validated if wanted is None else wanted))):
        raise BadInput("The history holds no host yet. Check gpu_report_dir and gpu_history.")
    fleet, origins, was_killed = Run(), dict[str, Origin](), False
    for name in names:
        if host := host_as_it_stands(state, name):
            results = state.results[name]
            origins |= {origin["id"]: origin for origin in results["origins"]}
            was_killed |= bool(results["latest"] and results["latest"]["run_was_killed"])
        else:
            known = state.host(name)
            why = f"Its last run, {known['last_run']}, is gone." if known["last_run"] else "It has never been tested."
            host = Host(name, problems=[problem(CANCELLED, why, "Validate it.")])
            host.past = {**no_past(), "machine": known["machine"], "faults": faults_of(state, name, known["machine"])}
        fleet.hosts[name] = host
    runs = sorted(origins.values(), key=lambda origin: (origin["started_at"], origin["id"]))
    fleet.header = _header(runs, [dict(origin) for origin in runs], check_mode=False)
    fleet.ending = {"partial": was_killed or not all(host.is_finished for host in fleet.hosts.values())}
    fleet.left_out = hosts_left_out(state, names, inventory)
    return fleet


def _warn_of_what_stands(host: Host, warn: Warn) -> None:
    again = [finding for record in host.own_records for finding in record["findings"]]
    faults = [
        fault
        for fault in (host.past["faults"] if host.past else [])
        if not (fault["ending"] or is_a_warning(fault) or matching_finding(fault["finding"], again))
    ]
    for check, probe in dict.fromkeys((each["finding"]["check"], each["probe"]) for each in faults if each["probe"]):
        warn(f"{host.name}: the earlier {check} stands, as {probe} has not cleared it.")


def _add_earlier_swaps(host: Host, runs: list[Run]) -> None:
    pasts = (run.hosts[host.name].past for run in runs if host.name in run.hosts)
    for swap in [swap for past in pasts if past for swap in past["swaps"]]:
        if host.past and not any(
            (each["before"], each["now"]) == (swap["before"], swap["now"]) for each in host.past["swaps"]
        ):
            host.past["swaps"] = [*host.past["swaps"], {**swap, "was_reported": True}]


def _has_unknown_faults(host: Host) -> bool:
    return bool(host.unknown_findings) or any(record.get("status") in UNFIT for record in host.unknown_records.values())


def _folded(runs: list[Run], warn: Warn) -> dict[str, Host]:
    state, observations = State(), [each for run in runs for each in observations_of(run, judge_fleet(run))]
    # What these runs found is worked out again from their records, as their thresholds may have changed.
    for each in observations:
        state.applied_ids.update({record_id(record, each.validation): True for record in each.records})
        if each.source != "kept":
            state.applied_ids[each.validation] = True
    fold(state, observations)
    hosts = {}
    for name, last in {name: host for run in runs for name, host in run.hosts.items()}.items():
        hosts[name] = host = host_as_it_stands(state, name) or last
        _add_earlier_swaps(host, runs)
        _warn_of_what_stands(host, warn)
        if _has_unknown_faults(host) and not _has_unknown_faults(last):
            warn(f"{name}: earlier findings of a later release stand, as this release cannot tell what clears them.")
    return hosts


def _needs_folding(run: Run) -> bool:
    hosts = run.hosts.values()
    has_kept_records = any(len(host.own_records) < len(host.records) for host in hosts)
    return bool(run.replaced or has_kept_records or any(host.journal and not host.past for host in hosts))


def _is_still_partial(run: Run, merged: dict[str, Host]) -> bool:
    """Not once other runs speak for the hosts that it left unfinished. If it names none such, for all of its hosts."""
    unfinished = [host for host in run.hosts.values() if not host.is_finished] or list(run.hosts.values())
    return run.partial and any(merged[host.name].plan["validation"] == host.plan["validation"] for host in unfinished)


def merge(runs: list[Run], warn: Warn = lambda _message: None) -> Run:
    """Where the runs share a host, each probe's latest result counts. What no later test has cleared stands."""
    runs = in_start_order(
        sorted(runs, key=lambda run: run.header["id"]),
        lambda run: (run.header["started_at"], run.header.get("began", {})),
    )
    for run in runs:  # These stay with the host: judging a run again does not make its data new.
        for host in run.hosts.values():
            host.plan |= {
                "validation": run.validation_of(host),
                "at": run.began(host),
                "probed_by": run.probed_by(host),
            }
    hosts = _folded(runs, warn) if len(runs) > 1 or _needs_folding(runs[0]) else runs[0].hosts
    origins = (origin for run in runs for origin in run.origins())
    return Run(
        header=_header(origins, [run.header for run in runs], any(run.header["check_mode"] for run in runs)),
        hosts=hosts,
        baseline=merged_baseline(runs) if len(runs) > 1 else runs[0].baseline,
        peers=list({(each[2], *each[4:6]): each for run in runs for each in run.peers}.values()),
        left_out=sorted({name for run in runs for name in run.left_out}.difference(hosts)),
        fleet_size=max(run.fleet_size for run in runs),
        ending={"partial": any(_is_still_partial(run, hosts) for run in runs)},
        unknown_events=[event for run in runs for event in run.unknown_events],
    )


def load_merged(sources: list[str], warn: Warn = lambda _message: None) -> Run:
    return merge(list(map(load_run, sources)), warn)


def load_baseline(sources: list[str]) -> Baseline:
    run = load_merged(sources)
    return baseline_from(run, judge_fleet(run).verdicts)
