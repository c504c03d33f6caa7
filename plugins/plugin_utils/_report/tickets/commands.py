"""Writes the shell commands that reproduce a host's faults. They go into its ticket, the text for the vendor."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ....module_utils._core.commands import NOT_SAVED
from ....module_utils._core.finding import Finding, original_check
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import DRIFT, HOT_RACK, OUTLIER
from ....module_utils._rules.domain_checks import TRAYS, WRONG_CLIQUE
from ..._runs.folder import DEFAULT_DIR
from ..._runs.run import Host
from ..._settings.hostlists import fold_hosts
from ..._settings.names import PREFIX
from ..._state.faults import is_a_failure, matching_finding
from ..playbook_command import playbook_command
from ..report import Report
from .retest_options import RetestPlan, faults_among, node_paths_of, planned_options, retest_plan_for

BASELINE = f"{PREFIX}baseline"
OPTIONS = f"{PREFIX}options"
_TWIN_CHECKS = {
    check.name
    for probe in PROBES.values()
    if probe.fleet_rules.twin_rules
    for check in probe.fleet_rules.twin_rules.checks
}
_DIGEST_CHECKS = {
    check for probe in PROBES.values() for rules in probe.fleet_rules.digest_rules for check in rules.failures
}
_TRAY_CHECKS = {WRONG_CLIQUE.name, TRAYS.name}
_PER_HOST_VARIABLES = {name for probe in PROBES.values() for name in probe.options.variables.values()}
_MOST_PARTNERS = 3  # Two would be enough to tell a fault of the node from a fault of one network path.


def needs_peers(host: Host, found: Finding) -> bool:
    """Tell whether the finding shows only when the host is compared with like nodes."""
    check = original_check(found)
    if check not in _TWIN_CHECKS | _DIGEST_CHECKS | _TRAY_CHECKS:
        return check in (OUTLIER.name, DRIFT.name)
    alone = (each for record in host.records.values() for each in record["findings"])
    return not matching_finding(found, list(alone))


def baseline_for(report: Report, host: Host, faults: list[Finding]) -> list[str]:
    """Return the runs that the retest should use as its baseline.

    They are this run's baseline, plus this run itself if a finding needs like nodes that the history cannot supply.
    """
    run, invocation = report.run, host.plan["invocation"]
    folder = report.folder.absolute() if report.folder else Path(DEFAULT_DIR, run.header["id"])
    named = invocation["variables"].get(BASELINE) if invocation else None
    earlier = named.split(",") if isinstance(named, str) else list(named or ())
    judged_again = bool(run.header.get("sources"))
    if judged_again and run.baseline:
        # A run that was judged again may have a newer baseline than its command line shows. Only the ids of that
        # baseline's runs are saved, so look for them beside this run's folder.
        siblings = [folder.with_name(run_id) for run_id in run.baseline["runs"]]
        if all(map(Path.is_dir, siblings)):
            earlier = list(map(str, siblings))
    not_in_a_baseline = _DIGEST_CHECKS | _TRAY_CHECKS
    checks = {
        found["check"]
        for found in faults
        if needs_peers(host, found) and original_check(found) not in not_in_a_baseline
    }
    # Drift is never judged against the history, so to repeat a finding of drift this run must be in the baseline.
    history_serves = host.past and host.past["from_history"] and not judged_again and DRIFT.name not in checks
    return [*earlier, str(folder)] if checks and not history_serves else earlier


def _keys_that_differ(members: Iterable[Mapping[str, object]]) -> set[str]:
    first, *others = list(members) or [{}]
    unlike = (other for other in others if other != first)
    return {key for other in unlike for key in {*first, *other} if first.get(key) != other.get(key)}


def _host_variables(host: Host) -> Json:
    plan = host.plan
    limits = {f"{PREFIX}thresholds": plan["thresholds"], f"{PREFIX}model_thresholds": plan["model_thresholds"]}
    return (plan["invocation"]["variables"] if plan["invocation"] else {}) | limits | {OPTIONS: node_paths_of(host)}


def unshared_variables(report: Report, names: list[str], retest: RetestPlan) -> set[str]:
    """Return the variables in which the named hosts differ. A command cannot set these, as -e applies to all hosts."""
    known = [report.run.hosts[name] for name in names if name in report.run.hosts]
    # A host with no probes failed before it was planned, so its settings are unknown.
    hosts = [host for host in known if host.plan["probes"]]
    unshared = _keys_that_differ(map(_host_variables, hosts))
    planned = list(map(planned_options, hosts))
    for probe, options in retest.options.items():
        if options.keys() & _keys_that_differ(own[probe] for own in planned if probe in own):
            unshared.add(OPTIONS)
    # The user will have to add partners, or some are not in this run. Either way their settings are unknown.
    if len(known) < len(names) or len(names) == 1:
        unshared |= _PER_HOST_VARIABLES
    return unshared


def _partners_in_standing_failures(host: Host) -> list[str]:
    """Return the other node of each pair whose failure stands. Only a retest of the same two nodes clears it."""
    if not host.past:
        return []
    partners: list[str] = []
    for fault in filter(is_a_failure, host.past["faults"]):
        if record := fault["record"]:  # A fault that has ended keeps no record.
            pairs = (pair for pair in record.get("pairs", ()) if pair["id"] == fault["finding"]["subject"]["id"])
            partners += [str(pair.get("partner")) for pair in pairs]
    return list(dict.fromkeys(partners))


def _partners(report: Report, host: Host) -> list[str]:
    """Choose the nodes to retest the host with. Those it did badly with come first, as the fault may need them."""
    pairs = (pair for record in host.records.values() for pair in record.get("pairs", ()))
    names = [name for name in _partners_in_standing_failures(host) if name in report.run.hosts]
    names += [str(name) for pair in pairs if pair["status"] != "pass" and (name := pair.get("partner"))]
    names += report.partners.nearest(host, _MOST_PARTNERS)
    partners = list(dict.fromkeys(names))[:_MOST_PARTNERS]
    return [name for name in dict.fromkeys(partners + report.partners.whole_domain_for(host.name)) if name != host.name]


def _missing_partner_notes(host: Host, names: list[str]) -> Iterator[str]:
    if absent := [name for name in _partners_in_standing_failures(host) if name not in names]:
        yield f"A failure with {fold_hosts(absent)} stands until they meet again. Add that to --limit."
    elif len(names) == 1:
        yield "The test between nodes needs partners, and this run had none. Add two sound nodes to --limit."


def _settings(host: Host, retest: RetestPlan) -> Json:
    """Return the options and thresholds of the retest, by variable name without the gpu_validate_ prefix."""
    options = {name: own for name, own in {"all": retest.shared_options, **retest.options}.items() if own}
    limits = {"thresholds": host.plan["thresholds"], "model_thresholds": host.plan["model_thresholds"]}
    settings: Json = {}
    if retest.options:
        settings["options"] = options  # Set even if empty, so that the inventory's options do not apply.
    return settings | {key: value for key, value in limits.items() if value}


def _variables(host: Host, retest: RetestPlan, between_nodes: bool, baseline: list[str]) -> Json:
    given = {"level": retest.level, "probes": list(retest.options), **_settings(host, retest)}
    variables = {PREFIX + key: value for key, value in given.items()}
    variables[f"{PREFIX}internode"] = between_nodes
    if invocation := host.plan["invocation"]:
        variables |= invocation["variables"]
    if baseline:
        variables[BASELINE] = baseline
    return variables


def _node_command(host: Host, retest: RetestPlan) -> str:
    words = ["fleetcheck-gpu", "check", "--level", retest.level, "--probes", ",".join(retest.options)]
    for key, value in _settings(host, retest).items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)


def _shows_on_the_node(host: Host, retest: RetestPlan, faults: list[Finding]) -> bool:
    """Tell whether `fleetcheck-gpu check` can reproduce a fault. That command cannot compare the node with peers."""
    records = (record for record in host.records.values() if record["probe"] in retest.options)
    has_its_own = any(found["status"] != "skip" for record in records for found in record["findings"])
    alone = [found for found in faults if not needs_peers(host, found)]
    return bool(retest.options and alone) and (has_its_own or any("earlier" in found for found in alone))


def command_lines(report: Report, host: Host, findings: list[Finding]) -> list[str]:
    faults = faults_among(findings)
    retest = retest_plan_for(host, faults)
    between_nodes = any(PROBES[name].spans_nodes for name in retest.options)
    names = [host.name, *_partners(report, host)] if between_nodes else [host.name]
    variables = _variables(host, retest, between_nodes, baseline_for(report, host, faults))
    unshared: set[str] = set()
    if between_nodes:
        # The baseline is read once for all hosts, so the command can always set it.
        unshared = unshared_variables(report, names, retest) - {BASELINE}
    command = playbook_command(host, names, {key: value for key, value in variables.items() if key not in unshared})
    where = "" if host.plan["invocation"] else " (add -i and the inventory, unless ansible.cfg names it)"
    lines = [f"To repeat it from the controller{where}:", f"  {command}"]
    if between_nodes:
        lines += _missing_partner_notes(host, names)
    elif _shows_on_the_node(host, retest, faults):
        lines += ["Or on the node, where the command is installed:", f"  {_node_command(host, retest)}"]
    if any(found["check"] == HOT_RACK.name for found in faults):
        lines.append(f"{HOT_RACK.name} shows only if the rack's nodes run beside other racks'. Add them to --limit.")
    if any(original_check(found) in _DIGEST_CHECKS and needs_peers(host, found) for found in faults):
        lines.append("Its results differ only from those of other nodes' GPUs. Add two like nodes to --limit.")
    if any(original_check(found) in _TRAY_CHECKS and needs_peers(host, found) for found in faults):
        lines.append("Its NVLink domain is judged by the rack's other trays. Add them to --limit.")
    if left_out := [key for key in variables if key in unshared]:
        lines.append(
            f"Left out, as it differs among the hosts: {', '.join(left_out)}. "
            "Unless the inventory sets it, give it as you did for this run."
        )
    checks = (original_check(found) for found in faults)
    if site_checks := list(dict.fromkeys(check for check in checks if check.startswith("site."))):
        lines.append(
            f"Left out, as a site check's command is never saved: {', '.join(site_checks)}. "
            f"Unless the inventory has it in {PREFIX}site_checks, add it before you run this."
        )
    for record in (record for record in host.records.values() if record["probe"] in retest.options):
        for option, variable in PROBES[record["probe"]].options.variables.items():
            if record["parameters"].get(option) == NOT_SAVED:
                lines.append(f"Left out, as it is never saved: {variable}. Unless the inventory has it, add it first.")
    if retest.withheld:
        lines.append(f"Left out, as it may hold a secret: {', '.join(retest.withheld)}. Add it before you run this.")
    return lines
