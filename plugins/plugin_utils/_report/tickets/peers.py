"""Faults that show only beside like nodes, and the baseline that stands in for those when a host is tested alone."""

from __future__ import annotations

from pathlib import Path

from ....module_utils._core.finding import Finding, original_check
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import DRIFT, OUTLIER
from ..._runs.folder import DEFAULT_DIR
from ..._runs.run import Host
from ..._settings.names import PREFIX
from ..._state.faults import matching_finding
from ..report import Report

BASELINE = f"{PREFIX}baseline"
_OF_TWINS = {check.name for probe in PROBES.values() if probe.twin_rules for check in probe.twin_rules.checks}


def needs_peers(host: Host, found: Finding) -> bool:
    check = original_check(found)
    if check not in _OF_TWINS:
        return check in (OUTLIER.name, DRIFT.name)
    alone = (each for record in host.records.values() for each in record["findings"])
    return not matching_finding(found, list(alone))


def baseline_for(report: Report, host: Host, faults: list[Finding]) -> list[str]:
    """The run's own baseline, and then the run itself if the history cannot supply the peers."""
    run, invocation = report.run, host.plan["invocation"]
    folder = report.folder.absolute() if report.folder else Path(DEFAULT_DIR, run.header["id"])
    named = invocation["variables"].get(BASELINE) if invocation else None
    earlier = named.split(",") if isinstance(named, str) else list(named or ())
    judged_again = bool(run.header.get("sources"))
    if judged_again and run.baseline:  # It may have been given another one, of which only the ids are saved.
        beside = [folder.with_name(each) for each in run.baseline["runs"]]
        earlier = list(map(str, beside)) if all(map(Path.is_dir, beside)) else earlier
    checks = {found["check"] for found in faults if needs_peers(host, found)}
    # Drift is never judged against the history.
    history_serves = host.past and host.past["from_history"] and not judged_again and DRIFT.name not in checks
    return [*earlier, str(folder)] if checks and not history_serves else earlier
