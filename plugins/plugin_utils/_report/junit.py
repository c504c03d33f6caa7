"""junit.xml: a suite for each host, with a case for the node as a whole and each GPU and port, and all its links.

It is written as text, as ElementTree takes nearly twice as long over a large fleet.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.sax.saxutils import escape

from ...module_utils._core.finding import Finding, check_and_subject, headline
from ...module_utils._core.status import Status, worst
from ...module_utils._core.subject import subject_label
from ...module_utils._judging.shared_rules import UNTESTED
from .causes import waiver_note
from .document import HostReport
from .notices import notices_of
from .report import Report
from .text import one_line, printable

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    outcome: str | None  # the tag that says why it did not pass
    content: str


@functools.lru_cache(maxsize=1024)
def _attribute(text: str) -> str:
    return '"' + escape(one_line(text), {'"': "&quot;"}) + '"'


def _described(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        note = waiver_note(finding)
        lines.append(f"{finding['status']}: {check_and_subject(finding)}: {finding['message']}")
        lines += [f"  {note}"] * bool(note) + [f"  Next: {finding['action']}"] * (finding["status"] != "skip")
    return escape(printable("\n".join(lines)))


def _case(name: str, status: Status, findings: list[Finding], otherwise: str) -> _Case:
    if tag := _TAGS.get(status):
        blocking = [finding for finding in findings if finding["status"] == status and "waived" not in finding]
        message, kind = (headline(blocking), blocking[0]["check"]) if blocking else (otherwise, status)
        about = f"message={_attribute(message)} type={_attribute(kind)}"
        return _Case(name, tag, f"<{tag} {about}>{_described(findings)}</{tag}>")
    return _Case(name, None, f"<system-out>{_described(findings)}</system-out>" if findings else "")


def _subject_case(name: str, status: Status, own: list[Finding], otherwise: str) -> _Case:
    case, gaps = _case(name, status, own, otherwise), [each for each in own if each["check"] == UNTESTED.name]
    if gaps and not case.outcome:  # Without this, CI would show it as passed.
        return _Case(name, "skipped", f"<skipped message={_attribute(headline(gaps))} />{case.content}")
    return case


def _cases(host: HostReport) -> Iterator[_Case]:
    about: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
    for finding in (each for each in host["findings"] if each["subject"]["id"]):
        about[finding["subject"]["kind"], finding["subject"]["id"]].append(finding)
    yield _case("node", host["status"], host["findings"], host["msg"])
    for gpu in host["gpus"]:
        title = f"GPU {gpu['pci_address'] or gpu['index']}"
        yield _subject_case(title, gpu["status"], about["gpu", gpu["pci_address"]], host["msg"])
    if links := {part["status"] for part in host["parts"] if part["subject"]["kind"] == "link"}:
        on_links = [finding for finding in host["findings"] if finding["subject"]["kind"] == "link"]
        yield _subject_case("links", worst(links), on_links, host["msg"])
    for part in host["parts"]:
        if (subject := part["subject"])["kind"] != "link":
            own = about[subject["kind"], subject["id"]]
            yield _subject_case(str(subject_label(subject)), part["status"], own, host["msg"])


def _counts(outcomes: Counter[str | None]) -> str:
    counts = {"tests": outcomes.total(), **{attribute: outcomes[tag] for attribute, tag in _COUNTED.items()}}
    return " ".join(f'{attribute}="{count}"' for attribute, count in counts.items())


def _suite(name: str, host: HostReport, cases: list[_Case], counts: str, notices: dict[str, str]) -> Iterator[str]:
    seconds = sum(record.get("duration_s") or 0 for record in host["probes"].values())
    yield f'<testsuite name={_attribute(name)} time="{seconds:.2f}" {counts}><properties>'
    for key, value in {"status": host["status"], **notices}.items():
        yield f"<property name={_attribute(key)} value={_attribute(value)} />"
    yield "</properties>"
    for case in cases:
        start = f"<testcase classname={_attribute(name)} name={_attribute(case.name)}"
        yield f"{start}>{case.content}</testcase>" if case.content else f"{start} />"
    yield "</testsuite>"


def render_junit(report: Report) -> Iterator[str]:
    notices = {notice.title: notice.text for notice in notices_of(report.document)}
    suites, totals = [], Counter[str | None]()
    for name, host in report.hosts.items():
        cases = list(_cases(host))
        totals.update(outcomes := Counter([case.outcome for case in cases]))
        suites.append("".join(_suite(name, host, cases, _counts(outcomes), notices)))
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="fleetcheck.gpu" {_counts(totals)}>'
    yield from suites
    yield "</testsuites>\n"
