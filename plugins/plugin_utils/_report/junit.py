"""junit.xml: a suite for each host, with a case for the node as a whole and each GPU and port, and all its links."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from ...module_utils._core.finding import Finding, Status, check_and_subject, headline, worst
from ...module_utils._core.subject import subject_label
from ...module_utils._rules.shared_rules import UNTESTED
from .causes import waiver_note
from .document import HostReport
from .report import Report
from .summary import caveats_of
from .text import one_line, printable

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _described(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(f"{finding['status']}: {check_and_subject(finding)}: {finding['message']}")
        if note := waiver_note(finding):
            lines.append(f"  {note}")
        if finding["status"] != "skip":
            lines.append(f"  Next: {finding['action']}")
    return printable("\n".join(lines))


def _case(name: str, status: Status, findings: list[Finding], otherwise: str) -> Element:
    case = Element("testcase", name=one_line(name))
    if tag := _TAGS.get(status):
        blocking = [finding for finding in findings if finding["status"] == status and "waived" not in finding]
        message, kind = (headline(blocking), blocking[0]["check"]) if blocking else (otherwise, status)
        SubElement(case, tag, message=one_line(message), type=one_line(kind)).text = _described(findings)
    elif findings:
        SubElement(case, "system-out").text = _described(findings)
    return case


def _subject_case(name: str, status: Status, own: list[Finding], otherwise: str) -> Element:
    case, gaps = _case(name, status, own, otherwise), [each for each in own if each["check"] == UNTESTED.name]
    if gaps and status not in _TAGS:  # Without this, CI would show it as passed.
        case.insert(0, Element("skipped", message=one_line(headline(gaps))))
    return case


def _cases(host: HostReport) -> Iterator[Element]:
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


def _set_counts(element: Element) -> None:
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(list(element.iter(tag)))))


def _suite(name: str, host: HostReport, notices: dict[str, str]) -> Element:
    seconds = sum(record.get("duration_s") or 0 for record in host["probes"].values())
    suite = Element("testsuite", name=name, time=f"{seconds:.2f}")
    properties = SubElement(suite, "properties")
    for key, value in {"status": host["status"], **notices}.items():
        SubElement(properties, "property", name=one_line(key), value=one_line(value))
    for case in _cases(host):
        case.attrib = {"classname": name, **case.attrib}
        suite.append(case)
    _set_counts(suite)
    return suite


def render_junit(report: Report) -> str:
    notices = {notice.title: notice.text for notice in caveats_of(report.document)}
    suites = Element("testsuites", name="fleetcheck.gpu")
    suites.extend([_suite(one_line(name), host, notices) for name, host in report.hosts.items()])
    _set_counts(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, encoding="unicode")}\n'
