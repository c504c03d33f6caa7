"""The table of waivers in acceptance.html, with the findings that each waiver applied to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.finding import Finding
from ..._judge.verdict import with_waiver
from ..._settings.policy import Waiver
from ..report import Report
from .wording import Statement, hosts_by_value, part_name, statements_of

_WaiverKey = tuple[str, "str | None", str, "str | None"]  # the first four fields of a WaiverRow


class WaiverRow(NamedTuple):
    check: str
    part: str | None
    reason: str
    expires: str | None
    has_expired: bool
    hosts: list[str]
    covered: list[Statement]  # For an expired waiver, this is what it would have covered.


def _key(waiver: Waiver) -> _WaiverKey:
    part = None
    if waiver["part"]:
        part = part_name(waiver["part"])
    elif waiver["gpu"]:
        part = f"GPU {waiver['gpu']}"
    return waiver["check"], part, waiver["reason"], waiver["expires"]


def _covered_findings(report: Report, waivers: list[Waiver], names: list[str]) -> Iterator[tuple[Waiver, str, Finding]]:
    """Yield each waiver with each host and finding that it covers, or would cover if it had not expired."""
    by_note = defaultdict(list)
    for waiver in waivers:
        by_note[waiver["reason"], waiver["expires"]].append(waiver)
    for name in names:
        host = report.hosts[name]
        for finding in host["findings"]:
            if note := finding.get("waived") or finding.get("expired_waiver"):
                for waiver in by_note[note["reason"], note["expires"]]:
                    if with_waiver(finding, [waiver], host["gpus"], "") is not finding:
                        yield waiver, name, finding


def _row(key: _WaiverKey, hosts: list[str], covered: list[tuple[str, Finding]], today: str) -> WaiverRow:
    _check, _part, _reason, expires = key
    if not covered:
        return WaiverRow(*key, bool(expires and expires < today), hosts, [])
    _host, first = covered[0]
    return WaiverRow(*key, "waived" not in first, hosts, statements_of(covered))


def waivers_of(report: Report) -> list[WaiverRow]:
    """Waivers that covered a finding come first, then expired waivers, then unused waivers."""
    hosts_of: dict[_WaiverKey, dict[str, None]] = defaultdict(dict)
    covered: dict[_WaiverKey, list[tuple[str, Finding]]] = defaultdict(list)
    for waivers, names in hosts_by_value((name, report.run.hosts[name].plan["waivers"]) for name in report.hosts):
        if not waivers:
            continue
        for waiver in waivers:
            hosts_of[_key(waiver)] |= dict.fromkeys(names)
        for waiver, name, finding in _covered_findings(report, waivers, names):
            covered[_key(waiver)].append((name, finding))
    run = report.document["run"]
    today = (run["ended_at"] or run["started_at"])[:10]
    rows = [_row(key, list(hosts), covered[key], today) for key, hosts in hosts_of.items()]
    return sorted(rows, key=lambda row: (row.has_expired or not row.covered, not row.has_expired))
