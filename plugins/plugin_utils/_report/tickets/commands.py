"""The commands that repeat a host's faults, ready to paste into a shell."""

from __future__ import annotations

import json
import re
import shlex

from ....module_utils._core.finding import Finding
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..._saved.run import HOST_LIST, Host, Run
from ..._settings.names import PREFIX
from ..patterns import pattern_for
from .retrial import Retrial, places_of, retrial_of

_MOST_PARTNERS = 3  # Two can tell a node's fault from a path's.


def _partners(host: Host) -> list[str]:
    """Those with which it did worst come first."""
    pairs = [pair for record in host.records.values() for pair in record.get("pairs", ())]
    pairs.sort(key=lambda pair: pair["status"] == "pass")
    return list(dict.fromkeys(str(name) for pair in pairs if (name := pair.get("partner"))))[:_MOST_PARTNERS]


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


def _playbook_command(run: Run, host: Host, retrial: Retrial, between_nodes: bool) -> str:
    names, settings = [host.name, *(_partners(host) if between_nodes else ())], _settings(host, retrial)
    if any(name in run.hosts and places_of(run.hosts[name]) != retrial.places for name in names[1:]):
        del settings["options"]  # They would hold for all these hosts, so each must take its own from the inventory.
    given = {"level": retrial.level, "probes": list(retrial.options), **settings}
    variables = {PREFIX + key: value for key, value in given.items()}
    variables[f"{PREFIX}internode"] = between_nodes
    words = ["ansible-playbook", "fleetcheck.gpu.validate"]
    if invocation := host.plan["invocation"]:
        for source in invocation["inventory"]:
            words += ["-i", ",".join(names) + "," if source == HOST_LIST else source]
        words += invocation["login"]
        variables |= invocation["variables"]
    # With no partner on record, the whole inventory has to supply them.
    limit = [] if between_nodes and len(names) == 1 else ["--limit", ",".join(map(pattern_for, names))]
    return shlex.join([*words, *limit, "-e", json.dumps(_untemplated(variables))])


def _node_command(host: Host, retrial: Retrial) -> str:
    words = ["fleetcheck-gpu", "check", "--level", retrial.level, "--probes", ",".join(retrial.options)]
    for key, value in _settings(host, retrial).items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)


def command_lines(run: Run, host: Host, findings: list[Finding]) -> list[str]:
    retrial = retrial_of(host, findings)
    between_nodes = any(PROBES[name].spans_nodes for name in retrial.options)
    where = "" if host.plan["invocation"] else " (add -i and the inventory, unless ansible.cfg names it)"
    lines = [f"To repeat it from the controller{where}:", f"  {_playbook_command(run, host, retrial, between_nodes)}"]
    # A node alone knows neither its peers nor its past, so it finds only what a record itself holds.
    own = (
        found for record in host.records.values() if record["probe"] in retrial.options for found in record["findings"]
    )
    checks = {found["check"] for found in own if found["status"] != "skip"}
    if not between_nodes and (checks or any("earlier" in found for found in findings)) and retrial.options:
        lines += ["Or on the node, where the command is installed:", f"  {_node_command(host, retrial)}"]
    if retrial.withheld:
        lines.append(f"Left out, as it may hold a secret: {', '.join(retrial.withheld)}. Add it before you run this.")
    return lines
