"""The settings in which hosts differ. A value of -e holds for every host, so a command cannot give those."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..._runs.run import Host
from ..._settings.names import PREFIX
from ..report import Report
from .retrial import Retrial, places_of, planned_options

OPTIONS = f"{PREFIX}options"
_OFTEN_A_HOSTS_OWN = {name for probe in PROBES.values() for name in probe.variables.values()}


class _Differences(NamedTuple):
    variables: set[str]
    options: dict[str, set[str]]  # by probe


_IN_THE_RUN: WeakKeyDictionary[Report, _Differences] = WeakKeyDictionary()


def _keys_that_differ(members: Iterable[Mapping[str, object]]) -> set[str]:
    first, *others = list(members) or [{}]
    unlike = (other for other in others if other != first)
    return {key for other in unlike for key in {*first, *other} if first.get(key) != other.get(key)}


def _variables(host: Host) -> Json:
    plan = host.plan
    limits = {f"{PREFIX}thresholds": plan["thresholds"], f"{PREFIX}model_thresholds": plan["model_thresholds"]}
    return (plan["invocation"]["variables"] if plan["invocation"] else {}) | limits | {OPTIONS: places_of(host)}


def _among(hosts: Sequence[Host]) -> _Differences:
    hosts = [host for host in hosts if host.plan["probes"]]  # The others never got as far as a plan.
    planned = list(map(planned_options, hosts))
    options = {name: _keys_that_differ(own[name] for own in planned if name in own) for name in PROBES}
    return _Differences(_keys_that_differ(map(_variables, hosts)), options)


def unshared_variables(report: Report, names: list[str] | None, retrial: Retrial) -> set[str]:
    """`names` are the hosts of the command, or None if it has the whole inventory."""
    hosts = report.run.hosts
    if names:
        found = _among([hosts[name] for name in names if name in hosts])
    else:
        found = _IN_THE_RUN[report] = _IN_THE_RUN.get(report) or _among(list(hosts.values()))
    has_strangers = not hosts.keys() >= set(names) if names else len(hosts) == 1
    options_differ = any(found.options[name] & own.keys() for name, own in retrial.options.items())
    return found.variables | ({OPTIONS} if options_differ else set()) | (_OFTEN_A_HOSTS_OWN if has_strangers else set())
