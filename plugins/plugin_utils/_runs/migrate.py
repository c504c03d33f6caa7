"""Migrates an old saved run to today's format while it is loaded, so that no other code needs to know old formats."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ...module_utils._core.finding import Finding, MissedLimit
from ...module_utils._core.record import View, entries_of, subject_of
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import OUTLIER, REGRESSION
from .._settings.plan import without_secrets
from .migrate_faults import migrated_faults, migrated_machine
from .migrate_findings import migrate_findings
from .migrate_records import add_new_info_keys, add_new_keys, copy_gpu_details_from_info, migrate_info, migrate_record
from .past import RecentValues, no_past
from .run import SCHEMA, Host, Run

UNSAVED_RELEASE = "before 1.2.0"  # how a report names the release of a run that did not save it


def _add_gate_fields(gate: Json) -> None:
    """Add the gate's fields that release 1.2.0 did not save, by working them out from the messages that it saved."""
    previews = ("check mode ran no load probe; fit if they pass", "fit, but check mode admits nobody")
    gate.setdefault("undecided", gate["reason"] in previews)
    gate.setdefault("needs_retest", str(gate["reason"]).startswith(f"{gate['status']}: "))
    gate.setdefault("over_limit", str(gate.get("trouble")).startswith("gpu_gate_max_held allows"))
    gate.setdefault("shared_fault", None)


def migrated_recent(recent: dict[str, dict[str, str]]) -> RecentValues:
    """The old formats saved each list of recent values as one string, separated by spaces."""
    return {
        part: {metric: list(map(float, text.split())) for metric, text in by_metric.items()}
        for part, by_metric in recent.items()
    }


def _migrated_past(old: Json, host: str) -> Json:
    logbook = old.get("logbook") or {"faults": [], "replacements": [], "digests": {}}
    return {
        **no_past(),
        **{key: old[key] for key in ("runs", "last_run", "swaps", "comparison", "counts", "twins") if key in old},
        "from_history": old["comparison"] is not None,  # A merge of runs saved no comparison; the history did.
        "machine": migrated_machine(old.get("merged_machine") or old["machine"]),
        "replaces": migrated_machine(old["replaces"]),
        "faults": migrated_faults(old["failures"], old["episodes"], {host: logbook["faults"]}),
        "replacements": logbook["replacements"],
        "digests": logbook["digests"],
        "recent": migrated_recent(old["recent"]),
        "fleet_size": old.get("fleet_size", 0),  # `migrate_run` moves this key from the past to the run.
    }


def _migrated_baseline(old: Json) -> Json:
    baseline = {"features": {}, "counts": {}, "serials": {}, **old}
    for by_probe in baseline["counts"].values():
        for counts in by_probe.values():
            counts.setdefault("ended", {})
    return baseline


def _may_hold_old_records(header: Json) -> bool:
    """Return whether the run may hold records from before 1.2.0. Only those need the slow search for missing keys."""
    return bool(not header.get("release") or header.get("sources"))


def migrated_event(event: Json, header: Json) -> Json:
    """Migrate one event in place, and return it. `header` is the header of the event's run."""
    kind = event["event"]
    if kind == "record":  # New releases add keys to records but keep the format number, so any run may lack some.
        add_new_keys(event["record"])
    if kind == "info" and event["info"]:
        add_new_info_keys(event["info"])
    if kind == "gate":
        _add_gate_fields(event["gate"])
    if header["schema"] == SCHEMA:
        return event
    if kind == "record":
        migrate_findings(event["record"].get("findings", []))
        if _may_hold_old_records(header):
            migrate_record(event["record"])
    elif kind == "info":
        migrate_info(event["info"])
    elif kind == "verdict":
        migrate_findings(event["verdict"]["findings"])
        event["verdict"].setdefault("parts", [])
    elif kind == "plan":
        if isinstance(event["plan"].get("probes"), dict):
            event["plan"] = without_secrets(event["plan"])
        for waiver in event["plan"].get("waivers", ()):
            waiver.setdefault("part", None)
    elif kind == "past" and event["past"]:
        event["past"] = _migrated_past(event["past"], event["host"])
    elif kind == "baseline":
        event["baseline"] = _migrated_baseline(event["baseline"])
    if kind in ("plan", "deferred") and (turn := event.get("plan", event).get("turn")):
        turn.setdefault("obstacle", None)
    return event


def _missed_limits(finding: Finding, host: Host) -> Iterator[MissedLimit]:
    """Yield the limits that an old outlier or regression finding missed.

    Such a finding does not name its metric, so this looks for the metrics whose value equals the finding's.
    """
    subject = finding["subject"]
    for record in host.records.values():
        for scope in PROBES[record["probe"]].judging.scopes:
            if scope.kind != subject["kind"]:
                continue
            entries = [entry for entry in entries_of(record, scope.kind) if subject_of(scope.kind, entry) == subject]
            for entry, metric in itertools.product(entries, scope.metrics):
                if metric.comparable_when and metric.value_in(entry, View(record, scope.kind)) == finding["measured"]:
                    yield MissedLimit(subject=subject, metric=metric.key, limit=float(str(finding["limit"])))


def migrate_run(run: Run) -> None:
    """Make the migrations that need several events together. Call this after all of the run's events are applied."""
    if run.header["schema"] == SCHEMA:
        return
    for host in (*run.replaced, *run.hosts.values()):
        past: Json = host.past or {}  # type: ignore[assignment]
        run.fleet_size = max(run.fleet_size, past.pop("fleet_size", 0))
        if host.info and _may_hold_old_records(run.header):
            for record in host.records.values():
                copy_gpu_details_from_info(record, host.info)
        if host.verdict:
            for finding in host.verdict["findings"]:
                if finding["check"] in (OUTLIER.name, REGRESSION.name) and "bars" not in finding:
                    finding["bars"] = list(_missed_limits(finding, host))
