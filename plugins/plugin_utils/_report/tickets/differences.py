"""The settings in which hosts differ. A value of -e holds for every host, so a command cannot give those."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..._runs.run import Host
from ..._settings.names import PREFIX
from ..report import Report
from .retrial import Retrial, places_of, planned_options

OPTIONS = f"{PREFIX}options"
_OFTEN_A_HOSTS_OWN = {name for probe in PROBES.values() for name in probe.variables.values()}


def _keys_that_differ(members: Iterable[Mapping[str, object]]) -> set[str]:
    first, *others = list(members) or [{}]
    unlike = (other for other in others if other != first)
    return {key for other in unlike for key in {*first, *other} if first.get(key) != other.get(key)}


def _variables(host: Host) -> Json:
    plan = host.plan
    limits = {f"{PREFIX}thresholds": plan["thresholds"], f"{PREFIX}model_thresholds": plan["model_thresholds"]}
    return (plan["invocation"]["variables"] if plan["invocation"] else {}) | limits | {OPTIONS: places_of(host)}


def unshared_variables(report: Report, names: list[str], retrial: Retrial) -> set[str]:
    """`names` are the hosts of the command."""
    known = [report.run.hosts[name] for name in names if name in report.run.hosts]
    hosts = [host for host in known if host.plan["probes"]]  # The others never got as far as a plan.
    unshared = _keys_that_differ(map(_variables, hosts))
    planned = list(map(planned_options, hosts))
    for probe, options in retrial.options.items():
        if options.keys() & _keys_that_differ(own[probe] for own in planned if probe in own):
            unshared.add(OPTIONS)
    if len(known) < len(names) or len(names) == 1:  # It will run with partners whose settings the run does not hold.
        unshared |= _OFTEN_A_HOSTS_OWN
    return unshared
