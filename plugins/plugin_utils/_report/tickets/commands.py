"""The commands that repeat a host's faults, ready to paste into a shell.

Faults that show only beside like nodes, and the baseline that stands in for those when a host is tested alone.

The settings in which hosts differ. A value of -e holds for every host, so a command cannot give those.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ....module_utils._core.finding import Finding, original_check
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import DRIFT, HOT_RACK, OUTLIER
from ..._runs.folder import DEFAULT_DIR
from ..._runs.run import HOST_LIST, Host
from ..._settings.names import PREFIX
from ..._state.faults import is_a_failure, matching_finding
from ..report import Report
from ..retest import pattern_for
from ..text import fold_hosts
from .retest_options import Retrial, faults_among, places_of, planned_options, retrial_of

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


OPTIONS = f"{PREFIX}options"
_OFTEN_A_HOSTS_OWN = {name for probe in PROBES.values() for name in probe.variables.values()}


def _keys_that_differ(members: Iterable[Mapping[str, object]]) -> set[str]:
    first, *others = list(members) or [{}]
    unlike = (other for other in others if other != first)
    return {key for other in unlike for key in {*first, *other} if first.get(key) != other.get(key)}


def _host_variables(host: Host) -> Json:
    plan = host.plan
    limits = {f"{PREFIX}thresholds": plan["thresholds"], f"{PREFIX}model_thresholds": plan["model_thresholds"]}
    return (plan["invocation"]["variables"] if plan["invocation"] else {}) | limits | {OPTIONS: places_of(host)}


def unshared_variables(report: Report, names: list[str], retrial: Retrial) -> set[str]:
    """`names` are the hosts of the command."""
    known = [report.run.hosts[name] for name in names if name in report.run.hosts]
    hosts = [host for host in known if host.plan["probes"]]  # The others never got as far as a plan.
    unshared = _keys_that_differ(map(_host_variables, hosts))
    planned = list(map(planned_options, hosts))
    for probe, options in retrial.options.items():
        if options.keys() & _keys_that_differ(own[probe] for own in planned if probe in own):
            unshared.add(OPTIONS)
    if len(known) < len(names) or len(names) == 1:  # It will run with partners whose settings the run does not hold.
        unshared |= _OFTEN_A_HOSTS_OWN
    return unshared


_MOST_PARTNERS = 3  # Two can tell a node's fault from a path's.


def _partners_in_standing_failures(host: Host) -> list[str]:
    """A pair's failure is cleared only if the same two nodes meet again."""
    partners: list[str] = []
    for fault in filter(is_a_failure, host.past["faults"] if host.past else []):
        if record := fault["record"]:  # An ended fault has none.
            pairs = (pair for pair in record.get("pairs", ()) if pair["id"] == fault["finding"]["subject"]["id"])
            partners += [str(pair.get("partner")) for pair in pairs]
    return list(dict.fromkeys(partners))


def _partners(report: Report, host: Host) -> list[str]:
    """Those with which it did badly come first, as the fault may show only with them."""
    pairs = (pair for record in host.records.values() for pair in record.get("pairs", ()))
    names = [name for name in _partners_in_standing_failures(host) if name in report.run.hosts]
    names += [str(name) for pair in pairs if pair["status"] != "pass" and (name := pair.get("partner"))]
    names += report.partners.nearest(host, _MOST_PARTNERS)
    return list(dict.fromkeys(names))[:_MOST_PARTNERS]


def _missing_partners(host: Host, names: list[str]) -> Iterator[str]:
    if absent := [name for name in _partners_in_standing_failures(host) if name not in names]:
        yield f"A failure with {fold_hosts(absent)} stands until they meet again. Add that to --limit."
    elif len(names) == 1:
        yield "The test between nodes needs partners, and this run had none. Add two sound nodes to --limit."


def _settings(host: Host, retrial: Retrial) -> Json:
    """By their names without the prefix."""
    options = {name: own for name, own in {"all": retrial.places, **retrial.options}.items() if own}
    limits = {"thresholds": host.plan["thresholds"], "model_thresholds": host.plan["model_thresholds"]}
    # Even no options are stated, so that the inventory's do not take their place.
    return ({"options": options} if retrial.options else {}) | {key: value for key, value in limits.items() if value}


def _untemplated(value: object) -> object:
    """Ansible would evaluate braces in a value of -e, such as those of a site's command."""
    if isinstance(value, dict):
        return {key: _untemplated(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_untemplated, value))
    return {"__ansible_unsafe": value} if isinstance(value, str) and re.search(r"\{[{%#]", value) else value


def _variables(host: Host, retrial: Retrial, between_nodes: bool, baseline: list[str]) -> Json:
    given = {"level": retrial.level, "probes": list(retrial.options), **_settings(host, retrial)}
    variables = {PREFIX + key: value for key, value in given.items()}
    variables[f"{PREFIX}internode"] = between_nodes
    invocation = host.plan["invocation"]
    return variables | (invocation["variables"] if invocation else {}) | ({BASELINE: baseline} if baseline else {})


def _playbook_command(host: Host, names: list[str], variables: Json) -> str:
    words = ["ansible-playbook", "fleetcheck.gpu.validate"]
    if invocation := host.plan["invocation"]:
        for source in invocation["inventory"]:
            words += ["-i", ",".join(names) + "," if source == HOST_LIST else source]
        words += invocation["login"]
    limit = ["--limit", ",".join(map(pattern_for, names))]
    return shlex.join([*words, *limit, "-e", json.dumps(_untemplated(variables))])


def _node_command(host: Host, retrial: Retrial) -> str:
    words = ["fleetcheck-gpu", "check", "--level", retrial.level, "--probes", ",".join(retrial.options)]
    for key, value in _settings(host, retrial).items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)


def _shows_on_the_node(host: Host, retrial: Retrial, faults: list[Finding]) -> bool:
    """A node alone knows neither its peers nor its past, so it finds only what a record itself holds."""
    records = (record for record in host.records.values() if record["probe"] in retrial.options)
    has_its_own = any(found["status"] != "skip" for record in records for found in record["findings"])
    alone = [found for found in faults if not needs_peers(host, found)]
    return bool(retrial.options and alone) and (has_its_own or any("earlier" in found for found in alone))


def command_lines(report: Report, host: Host, findings: list[Finding]) -> list[str]:
    faults = faults_among(findings)
    retrial = retrial_of(host, faults)
    between_nodes = any(PROBES[name].spans_nodes for name in retrial.options)
    names = [host.name, *_partners(report, host)] if between_nodes else [host.name]
    variables = _variables(host, retrial, between_nodes, baseline_for(report, host, faults))
    # The baseline is read once, for all hosts.
    unshared = unshared_variables(report, names, retrial) - {BASELINE} if between_nodes else set()
    command = _playbook_command(host, names, {key: value for key, value in variables.items() if key not in unshared})
    where = "" if host.plan["invocation"] else " (add -i and the inventory, unless ansible.cfg names it)"
    lines = [f"To repeat it from the controller{where}:", f"  {command}"]
    if between_nodes:
        lines += _missing_partners(host, names)
    elif _shows_on_the_node(host, retrial, faults):
        lines += ["Or on the node, where the command is installed:", f"  {_node_command(host, retrial)}"]
    if any(found["check"] == HOT_RACK.name for found in faults):
        lines.append(f"{HOT_RACK.name} shows only if the rack's nodes run beside other racks'. Add them to --limit.")
    if left_out := [key for key in variables if key in unshared]:
        lines.append(
            f"Left out, as it differs among the hosts: {', '.join(left_out)}. "
            "Unless the inventory sets it, give it as you did for this run."
        )
    checks = (original_check(found) for found in faults)
    if of_the_site := list(dict.fromkeys(check for check in checks if check.startswith("site."))):
        lines.append(
            f"Left out, as a site check's command is never saved: {', '.join(of_the_site)}. "
            f"Unless the inventory has it in {PREFIX}site_checks, add it before you run this."
        )
    if retrial.withheld:
        lines.append(f"Left out, as it may hold a secret: {', '.join(retrial.withheld)}. Add it before you run this.")
    return lines
