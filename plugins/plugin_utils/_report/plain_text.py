"""The report in plain text: short for the terminal, and whole as report.txt."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ...module_utils._core.finding import severity
from ...module_utils._core.subject import kind_noun, part_of, subject_label
from ...module_utils._core.units import plural
from .._judge.baseline import Changes
from .._settings.hostlists import fold_hosts, natural_order
from .causes import Cause
from .document import Document
from .job import job_lines
from .repairs import repair_rows, repairs_headline
from .report import Report
from .retest import hosts_to_retest
from .summary import caveats_of, fleet_headline, gate_headline, gate_rows
from .text import one_line, sentence, shortened, tally
from .upgrades import group_lines, summary_lines

_MOST_CAUSES, _MOST_EVENTS = 10, 15
_HOSTS_WIDTH, _MESSAGE_WIDTH, _PAGE_WIDTH = 28, 110, 120


def _table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _opening_lines(document: Document) -> Iterator[str]:
    yield f"GPU validation: {fleet_headline(document)}."
    yield f"  Nodes: {tally(document['summary']) or 'none'}"
    yield f"  GPUs:  {tally(document['gpu_summary']) or 'none found'}"
    yield from (f"  {caveat.title}: {sentence(caveat.text, 300)}" for caveat in caveats_of(document))


def _first_message(cause: Cause) -> str:
    if cause.rack:
        return sentence(cause.rack["message"], _MESSAGE_WIDTH)
    message, *other_messages = cause.messages
    findings = cause.messages[message]
    label = subject_label(findings[0][1]["subject"])
    if len(findings) == 1 and label and label not in message:
        message = f"{label}: {message}"
    more = f" (+{len(other_messages):,} more)" if other_messages else ""
    return sentence(message, _MESSAGE_WIDTH) + more


def _cause_row(cause: Cause) -> list[str]:
    count = f" ({len(cause.hosts):,})" if len(cause.hosts) > 1 else ""
    hosts = shortened(one_line(fold_hosts(cause.hosts)), _HOSTS_WIDTH - len(count)) + count
    return [cause.status.upper(), cause.check, hosts, _first_message(cause)]


def _limit_argument(path: Path) -> str:
    """Return the argument of --limit that reads hosts from this file.

    Ansible splits a pattern at spaces, colons and brackets unless it has a comma, so such a path gets a final comma.
    """
    return shlex.quote(f"@{path}" + ("," if re.search(r"[\s:\[\]]", str(path)) else ""))


def short_summary(report: Report, folder: Path, missing: Collection[str] = (), new_history: Path | None = None) -> str:
    """Return the summary for the terminal. `missing` names the files that could not be written."""
    document, causes = report.document, report.causes
    counting = [cause for cause in causes if cause.counts]
    lines = list(_opening_lines(document))
    if repairs := repair_rows(report.run, report.repairs):
        lines.append(f"  Repairs: {repairs_headline(repairs)}")
    if changes := document["fleet"]["changes"]:
        lines += summary_lines(changes["versions"])
    if new_history:
        lines.append(f"  The history is new ({new_history}). Earlier runs are known only from the nodes' journals.")
    if counting:
        lines += [
            "",
            *_table_lines([["STATUS", "CHECK", "HOSTS", "FINDING"], *map(_cause_row, counting[:_MOST_CAUSES])]),
        ]
        if len(counting) > _MOST_CAUSES:
            lines.append(f"  ... and {plural(len(counting) - _MOST_CAUSES, 'more cause')}.")
    if waived := sum(len(cause.findings) for cause in causes if cause.waived):
        lines.append(f"  {plural(waived, 'finding')} waived.")
    lines.append("")
    if job := document["job"]:
        lines += [*job_lines(job, _MOST_EVENTS), ""]
    if hosts_to_retest(document) and "retest.txt" not in missing:
        lines.append(f"Retest: --limit {_limit_argument(folder / 'retest.txt')}")
    if "report.html" not in missing:
        lines.append(f"Report: {folder / 'report.html'}")
    return "\n".join(map(one_line, lines))


def _cause_lines(cause: Cause) -> Iterator[str]:
    checks = ", ".join(cause.rack["checks"]) if cause.rack else cause.check
    yield f"{'WAIVED' if cause.waived else cause.status.upper()}  {checks}  ({plural(len(cause.hosts), 'node')})"
    if cause.rack:
        yield f"  {cause.rack['message']}"
    for message, findings in cause.messages.items():
        hosts = {host for host, _ in findings}
        named = [part_of(finding["subject"]) for _, finding in findings if finding["subject"]["id"]]
        where = ""
        is_one_domain = bool(named) and all(each["kind"] == "domain" and each == named[0] for each in named)
        if len(named) == 1 or is_one_domain:
            where = f" {subject_label(named[0])}"
        elif named:
            where = f" ({plural(len(named), kind_noun(named[0]['kind']))})"
        yield f"  {fold_hosts(hosts)}{where}: {sentence(message)}"
    yield from (f"  {note}" for note in cause.waivers)
    if cause.counts:
        for action in cause.actions:
            yield from textwrap.wrap(action, _PAGE_WIDTH, initial_indent="  Next: ", subsequent_indent=" " * 8)


def _change_lines(changes: Changes) -> Iterator[str]:
    for group in changes["versions"]:
        yield from group_lines(group)
    for worse in changes["worse"]:
        yield f"  {worse['host']} {worse['gpu']}: was {worse['before']}, is {worse['now']}"
    for slower in changes["slower"]:
        where = " ".join(filter(None, (slower["host"], subject_label(slower["subject"]))))
        moved = "fell" if slower["now"] < slower["before"] else "rose"
        yield (
            f"  {where}: {slower['label']} {moved} from {slower['before']:g} to {slower['now']:g} {slower['unit']}"
            + (f" ({slower['changed']})" if slower["changed"] else "")
            + (f" (likely cause: {slower['after_upgrade']})" if slower["after_upgrade"] else "")
        )
    for swap in changes["swapped"]:
        serials = f" (serial {swap['now_serial']}, was {swap['before_serial']})" if swap["before_serial"] else ""
        yield f"  {swap['host']} {swap['gpu']}: holds {swap['now']} in place of {swap['before']}{serials}"
    if changes["compared"] and not (changes["worse"] or changes["slower"] or changes["swapped"] or changes["versions"]):
        yield "  None."
    yield f"  Compared: {plural(changes['compared'], 'value')}."
    for reason, count in changes["not_compared"].items():
        yield f"  Not compared: {plural(count, 'value')}, as {reason}."
    if hosts := changes["hosts_not_compared"]:
        yield f"  Not compared: {fold_hosts(hosts)}, which measured nothing to compare."


def _report_lines(report: Report) -> Iterator[str]:
    document = report.document
    run, fleet, hosts = document["run"], document["fleet"], document["hosts"]
    yield from _opening_lines(document)
    again = f", judged again from {', '.join(run['sources'])}" if run["sources"] else ""
    yield f"  Run:   {run['id']}, started {run['started_at']}{again}"
    if job := document["job"]:
        yield from ("", *job_lines(job))
    for cause in report.causes:
        yield from ("", *_cause_lines(cause))
    if fleet["drift"]:
        yield from ("", "Differences among like nodes")
    for drift in fleet["drift"]:
        values = ", ".join(f"{value} on {plural(count, 'node')}" for value, count in drift["values"].items())
        yield f"  {drift['model']}, {drift['label']}: {values}"
    if changes := fleet["changes"]:
        since = list(changes["runs"])
        if changes["history"]:
            since.append("the earlier runs in the history")
        yield from ("", f"Changes since {', '.join(since)}", *_change_lines(changes))
    if headline := gate_headline(document):
        rows = [row for row in gate_rows(document) if row.decision != "admitted" or row.changes or row.reason]
        yield from ("", f"Gate: {headline}")
        heading = ["HOST", "DECISION", "LAST LOAD", "CHANGES", "WHY"]
        cells = [[row.host, row.decision, row.last_load, row.changes, sentence(row.reason)] for row in rows]
        if rows:
            yield from _table_lines([heading, *cells])
    if repairs := repair_rows(report.run, report.repairs):
        yield from ("", f"Repairs: {repairs_headline(repairs)}")
        yield from (f"  {row.host}, {sentence(row.faults, _MESSAGE_WIDTH)}: {row.summary}" for row in repairs)
    yield from ("", "Nodes")
    names = sorted(hosts, key=lambda name: (severity(hosts[name]["status"]), natural_order(name)))
    yield from _table_lines(
        [[one_line(name), hosts[name]["status"].upper(), sentence(hosts[name]["msg"])] for name in names]
    )


def render_text(report: Report) -> Iterator[str]:
    return (one_line(line) + "\n" for line in _report_lines(report))
