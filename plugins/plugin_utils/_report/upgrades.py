"""Words the changes of versions, and the rates before and after them, for the terminal and report.txt."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.units import plural
from .._judge.upgrades import FleetRate, VersionGroup, describe_rate, rate_label
from .._settings.hostlists import fold_hosts
from .._state.versions import describe_changes
from .text import shortened

_MOST_GROUPS, _MOST_RATES, _WIDTH = 3, 3, 110  # in the terminal


def _rate_line(rate: FleetRate, group: VersionGroup) -> str:
    line = f"    {describe_rate(rate_label(rate, group), rate['before'], rate['now'], rate['unit'])}"
    if rate["nodes"] != len(group["hosts"]):
        line += f", on {plural(rate['nodes'], 'node')}"
    return f"{line}  SLOWER" if rate["is_slower"] else line


def group_lines(group: VersionGroup) -> Iterator[str]:
    """Yield all about one change of versions, for report.txt."""
    yield f"  {describe_changes(group['changes'])}, {plural(len(group['hosts']), 'node')}: {fold_hosts(group['hosts'])}"
    yield from (_rate_line(rate, group) for rate in group["rates"])
    if group["due"]:
        yield f"    Due for a load test: {fold_hosts(group['due'])}"
    elif not group["rates"]:
        yield "    No rate was measured in the same way before and after."


def summary_lines(groups: list[VersionGroup]) -> Iterator[str]:
    """Yield a line for each of the largest changes, and the first few rates that got slower."""
    for group in groups[:_MOST_GROUPS]:
        slower = [rate for rate in group["rates"] if rate["is_slower"]]
        compared = f"{plural(len(group['rates']), 'rate')} compared, {len(slower) or 'none'} slower"
        notes = [compared if group["rates"] else "no rate compared"]
        if group["due"]:
            notes.append(f"{len(group['due']):,} due for a load test")
        changes = shortened(describe_changes(group["changes"]), _WIDTH)
        yield f"  Changed: {changes}, {plural(len(group['hosts']), 'node')}: {'; '.join(notes)}."
        yield from (_rate_line(rate, group) for rate in slower[:_MOST_RATES])
    if len(groups) > _MOST_GROUPS:
        yield f"  ... and {plural(len(groups) - _MOST_GROUPS, 'more change')} of versions."
