"""Gathers the hosts that had the same change of versions, and compares their rates before and after it.

The mean over many nodes shows a loss that each node's own scatter would hide. Such a loss gives findings too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, TypedDict

from ...module_utils._core.finding import Finding
from ...module_utils._core.subject import Kind
from ...module_utils._core.units import plural
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import REGRESSION, REGRESSION_PERCENT
from .._runs.run import Run
from .._runs.versions import RateChange, Upgrade, VersionChange, Versions
from .._state.machines import gpu_slots, seen_machine
from .._state.traits import versions_of
from .._state.versions import changes_between, changes_of, describe_changes, not_yet_loaded, upgrades_since
from .outliers import HostFinding, LimitsOf

SLOWER_ACTION = "Retest. If it repeats, go back to the earlier version on one node, and test that node again."


class FleetRate(TypedDict):
    """One rate before and after a change of versions, as the mean over the nodes that measured it both times."""

    kind: Kind
    model: str
    metric: str
    label: str
    unit: str
    conditions: str | None  # set if the group has this rate under several conditions
    nodes: int
    before: float
    now: float
    percent: float
    is_slower: bool  # The loss is more than both regression_percent and what scatter explains.


class VersionGroup(TypedDict):
    """The hosts that had the same change of versions, as the report shows them."""

    changes: list[VersionChange]
    hosts: list[str]
    due: list[str]  # the hosts that have had no full load since
    rates: list[FleetRate]


class HostUpgrades(NamedTuple):
    upgrades: Sequence[Upgrade]  # oldest first
    rates: Sequence[RateChange]
    is_news: bool = True  # This run saw the change or measured a rate across it, or the host still awaits its load.


@dataclass
class _Members:
    changes: list[VersionChange]
    hosts: dict[str, None] = field(default_factory=dict)  # an ordered set
    due: list[str] = field(default_factory=list)
    rates: dict[tuple[Kind, str, str, str], dict[str, RateChange]] = field(default_factory=lambda: defaultdict(dict))
    is_news: bool = False


def rate_label(rate: FleetRate, group: VersionGroup) -> str:
    """Return the rate's label, with its model or conditions if the group has that rate more than once."""
    models = {other["model"] for other in group["rates"] if other["metric"] == rate["metric"]}
    details = ", ".join(filter(None, (rate["model"] if len(models) > 1 else None, rate["conditions"])))
    return f"{rate['label']} ({details})" if details else rate["label"]


def describe_rate(label: str, before: float, now: float, unit: str) -> str:
    """Return a text such as "Host-to-device rate 55.1 -> 54.9 GB/s, -0.4%"."""
    return f"{label} {before:,.1f} -> {f'{now:,.1f} {unit}'.rstrip()}, {_percent(before, now):+.1f}%"


def _percent(before: float, now: float) -> float:
    return round(100 * (now / before - 1), 1) or 0.0  # never -0.0


def upgrades_in_history(versions: Versions, runs: Collection[str]) -> HostUpgrades:
    """`runs` are the ids of the runs that the report is about."""
    last = versions["upgrades"][-1]
    is_news = any(run in runs for run in (last["run"], last["loaded_by"], *versions["measured_by"]))
    return HostUpgrades(versions["upgrades"], versions["rates"], is_news or bool(not_yet_loaded(versions)))


def upgrades_since_baseline(run: Run) -> dict[str, list[Upgrade]]:
    """Return one upgrade for each host whose versions differ from those that it had in the baseline."""
    if not run.baseline:
        return {}
    gpus_then = {(gpu["host"], gpu["uuid"]) for gpu in run.baseline["gpus"]}
    versions_then, upgrades = run.baseline.get("versions", {}), {}
    for name, host in run.hosts.items():
        changes = list(changes_between(versions_then.get(name, {}), versions_of(host.info, host.own_records)))
        # A host that has none of its GPUs of then may be another machine.
        if changes and any((name, uuid) in gpus_then for uuid in gpu_slots(seen_machine(host))):
            # A baseline does not tell whether the host has been loaded since, so it makes no host due.
            run_id, at = run.probed_by(host), run.began(host)
            upgrades[name] = [
                Upgrade(id="baseline", follows="", run=run_id, at=at, changes=changes, was_tried=True, loaded_by=run_id)
            ]
    return upgrades


def _members_by_change(by_host: dict[str, HostUpgrades]) -> list[_Members]:
    groups: dict[str, _Members] = {}

    def join(host: str, upgrades: Sequence[Upgrade]) -> _Members:
        changes = changes_of(upgrades)
        members = groups.setdefault(describe_changes(changes), _Members(changes))
        members.hosts[host] = None
        members.is_news |= by_host[host].is_news
        return members

    for host, (upgrades, rates, _is_news) in by_host.items():
        # Changes with no load between them are shown as one.
        loaded_by = upgrades[-1]["loaded_by"]
        members = join(host, [upgrade for upgrade in upgrades if upgrade["loaded_by"] == loaded_by])
        if not loaded_by:
            members.due.append(host)
        # A rate that only some levels measure may date from before an earlier upgrade.
        spans = {mark: upgrades_since(mark, upgrades) for mark in dict.fromkeys(rate["since"] for rate in rates)}
        by_mark = {mark: join(host, span) for mark, span in spans.items() if span}
        for rate in rates:
            if rate["since"] in by_mark and (rate["kind"], rate["metric"]) in METRICS:
                by_mark[rate["since"]].rates[rate["kind"], rate["model"], rate["metric"], rate["platform"]][host] = rate
    return sorted((members for members in groups.values() if members.is_news), key=lambda each: -len(each.hosts))


def _is_slower(rates: dict[str, RateChange], limits_of: LimitsOf, noise: float) -> bool:
    host, first = next(iter(rates.items()))
    metric = METRICS[first["kind"], first["metric"]]
    share = max(limits_of(host, first["model"])[REGRESSION_PERCENT] / 100, metric.noise_percent / 100, noise)
    before, now = fmean(rate["before"] for rate in rates.values()), fmean(rate["now"] for rate in rates.values())
    return metric.is_worse(now, metric.worsened(before, before * share))


def _fleet_rate(rates: dict[str, RateChange], members: _Members, limits_of: LimitsOf) -> FleetRate:
    first = next(iter(rates.values()))
    kind, model, metric = first["kind"], first["model"], METRICS[first["kind"], first["metric"]]
    before, now = fmean(rate["before"] for rate in rates.values()), fmean(rate["now"] for rate in rates.values())
    # The scatter of a mean falls with the square root of the number of nodes.
    noise = fmean(rate["noise"] for rate in rates.values()) / math.sqrt(len(rates))
    is_ambiguous = sum(key[:3] == (kind, model, metric.key) for key in members.rates) > 1
    return {
        "kind": kind,
        "model": model,
        "metric": metric.key,
        "label": metric.label,
        "unit": metric.unit,
        "conditions": first["platform"] if is_ambiguous else None,
        "nodes": len(rates),
        "before": round(before, 3),
        "now": round(now, 3),
        "percent": _percent(before, now),
        "is_slower": _is_slower(rates, limits_of, noise),
    }


def version_groups(by_host: dict[str, HostUpgrades], limits_of: LimitsOf) -> list[VersionGroup]:
    """Return a group for each change that is news for at least one host. The largest group is first."""
    return [
        {
            "changes": members.changes,
            "hosts": list(members.hosts),
            "due": members.due,
            "rates": [_fleet_rate(rates, members, limits_of) for rates in members.rates.values()],
        }
        for members in _members_by_change(by_host)
    ]


def shared_slowdowns(
    by_host: dict[str, HostUpgrades], hosts: Collection[str], limits_of: LimitsOf
) -> Iterator[HostFinding]:
    """Yield a finding for each of `hosts` that shares a loss which its group shows beyond doubt."""
    remaining = set(hosts)
    for members in _members_by_change(by_host):
        cause = describe_changes(members.changes)
        for rates in members.rates.values():
            mean = _fleet_rate(rates, members, limits_of)
            for host, rate in rates.items():
                if mean["is_slower"] and host in remaining and _is_slower({host: rate}, limits_of, noise=0):
                    remaining.remove(host)
                    yield host, _shared_slowdown_finding(rate, mean, cause)


def _shared_slowdown_finding(rate: RateChange, mean: FleetRate, cause: str) -> Finding:
    metric = METRICS[rate["kind"], rate["metric"]]
    message = (
        f"{metric.label} went from {rate['before']:,.1f} to {metric.worded(rate['now'])}, and by "
        f"{mean['percent']:+.1f}% over the {plural(mean['nodes'], 'node')} with this change. Likely cause: {cause}."
    )
    finding = REGRESSION.warn(message, measured=rate["now"], limit=rate["before"], action=SLOWER_ACTION)
    return {**finding, "after_upgrade": cause}
