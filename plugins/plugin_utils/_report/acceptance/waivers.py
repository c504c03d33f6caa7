"""Each waiver, and what it covered."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ....module_utils._core.finding import Finding
from ..._judge.verdict import with_waiver
from ..._settings.policy import Waiver
from ..report import Report
from .wording import CheckFindings, hosts_by_value, part_name, parts_in_words


class WaiverRow(NamedTuple):
    check: str
    part: str | None
    reason: str
    expires: str | None
    has_expired: bool
    hosts: list[str]
    covered_hosts: list[str]  # If it has expired: those on which it would have covered something.
    covered: str | None


def _key(waiver: Waiver) -> tuple[str, str | None, str, str | None]:
    part = part_name(waiver["part"]) if waiver["part"] else f"GPU {waiver['gpu']}" if waiver["gpu"] else None
    return waiver["check"], part, waiver["reason"], waiver["expires"]


def waivers_of(report: Report) -> list[WaiverRow]:
    hosts_of: dict[tuple[str, str | None, str, str | None], dict[str, None]] = defaultdict(dict)
    covered: dict[tuple[str, str | None, str, str | None], list[tuple[str, Finding]]] = defaultdict(list)
    for waivers, names in hosts_by_value((name, report.run.hosts[name].plan["waivers"]) for name in report.hosts):
        by_note = defaultdict(list)
        for waiver in waivers:
            hosts_of[_key(waiver)] |= dict.fromkeys(names)
            by_note[waiver["reason"], waiver["expires"]].append(waiver)
        for name in names if waivers else ():
            host = report.hosts[name]
            for finding in host["findings"]:
                note = finding.get("waived") or finding.get("expired_waiver")
                for waiver in by_note[note["reason"], note["expires"]] if note else ():
                    if with_waiver(finding, [waiver], host["gpus"], "") is not finding:
                        covered[_key(waiver)].append((name, finding))
    run, rows = report.document["run"], []
    for key, hosts in hosts_of.items():
        own, expires = covered[key], key[-1]
        if not own:
            rows.append(
                WaiverRow(
                    *key, bool(expires and expires < (run["ended_at"] or run["started_at"])[:10]), list(hosts), [], None
                )
            )
            continue
        alike = CheckFindings(key[0], own[0][1]["status"], own)
        rows.append(
            WaiverRow(
                *key, "waived" not in own[0][1], list(hosts), alike.hosts, f"{parts_in_words(own)}: {alike.told()}"
            )
        )
    return sorted(rows, key=lambda row: (row.has_expired or not row.covered, not row.has_expired))
