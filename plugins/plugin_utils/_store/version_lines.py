"""The lines in which the playbook `history` tells of changed versions, with the rates before and after."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.threshold import limits_for
from ...module_utils._core.units import plural
from .._judge.upgrades import HostUpgrades, describe_rate, rate_label, version_groups
from .._runs.versions import Versions
from .._state.state import State
from .._state.versions import describe_changes

_MOST_GROUPS = 10


def _lines(by_host: dict[str, Versions], title: str) -> Iterator[str]:
    upgraded = {
        host: HostUpgrades(each["upgrades"], each["rates"]) for host, each in by_host.items() if each["upgrades"]
    }
    # No run's thresholds apply here, so the lines give the figures and call no rate slower.
    groups = version_groups(upgraded, lambda _host, model: limits_for({}, {}, model))
    if groups:
        yield title
    for group in groups[:_MOST_GROUPS]:
        due = f", {len(group['due']):,} due for a load test" if group["due"] else ""
        yield f"  {describe_changes(group['changes'])}: {plural(len(group['hosts']), 'node')}{due}"
        for rate in group["rates"]:
            yield f"    {describe_rate(rate_label(rate, group), rate['before'], rate['now'], rate['unit'])}"
    if len(groups) > _MOST_GROUPS:
        yield f"  ... and {len(groups) - _MOST_GROUPS:,} more."


def fleet_version_lines(state: State) -> Iterator[str]:
    return _lines(dict(state.versions), "Each host's last change of versions:")


def host_version_lines(versions: Versions) -> Iterator[str]:
    return _lines({"": versions}, "The last change of versions:")
