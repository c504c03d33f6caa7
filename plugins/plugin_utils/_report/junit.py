"""Writes junit.xml: a suite for each host, with test cases for the node, each GPU, each other part, and all links."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from ...module_utils._core.finding import Finding, Status, check_and_subject, headline, worst
from ...module_utils._core.subject import part_of, subject_label
from ...module_utils._rules.shared_rules import UNTESTED
from .causes import waiver_note
from .document import HostReport
from .report import Report
from .summary import caveats_of
from .text import one_line, printable

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _findings_text(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(f"{finding['status']}: {check_and_subject(finding)}: {finding['message']}")
        if note := waiver_note(finding):
            lines.append(f"  {note}")
        if finding["status"] != "skip":
            lines.append(f"  Next: {finding['action']}")
    return printable("\n".join(lines))


def _case(name: str, status: Status, findings: list[Finding], default_message: str) -> Element:
    case = Element("testcase", name=one_line(name))
    if tag := _TAGS.get(status):
        blocking = [finding for finding in findings if finding["status"] == status and "waived" not in finding]
        message, kind = (headline(blocking), blocking[0]["check"]) if blocking else (default_message, status)
        SubElement(case, tag, message=one_line(message), type=one_line(kind)).text = _findings_text(findings)
    elif findings:
        SubElement(case, "system-out").text = _findings_text(findings)
    return case


def _subject_case(name: str, status: Status, own: list[Finding], default_message: str) -> Element:
    case = _case(name, status, own, default_message)
    untested = [finding for finding in own if finding["check"] == UNTESTED.name]
    if untested and status not in _TAGS:  # Without a "skipped" element, CI would show an untested part as passed.
        case.insert(0, Element("skipped", message=one_line(headline(untested))))
    return case


def _cases(host: HostReport) -> Iterator[Element]:
    by_subject: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
    for finding in (each for each in host["findings"] if each["subject"]["id"]):
        hardware = part_of(finding["subject"])
        by_subject[hardware["kind"], hardware["id"]].append(finding)
    yield _case("node", host["status"], host["findings"], host["msg"])
    for gpu in host["gpus"]:
        title = f"GPU {gpu['pci_address'] or gpu['index']}"
        yield _subject_case(title, gpu["status"], by_subject["gpu", gpu["pci_address"]], host["msg"])
    if links := {part["status"] for part in host["parts"] if part["subject"]["kind"] == "link"}:
        on_links = [finding for finding in host["findings"] if finding["subject"]["kind"] == "link"]
        yield _subject_case("links", worst(links), on_links, host["msg"])
    for part in host["parts"]:
        if (subject := part["subject"])["kind"] != "link":
            own = by_subject[subject["kind"], subject["id"]]
            yield _subject_case(str(subject_label(subject)), part["status"], own, host["msg"])


def _set_counts(element: Element) -> None:
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(list(element.iter(tag)))))


def _suite(name: str, host: HostReport, caveats: dict[str, str]) -> Element:
    seconds = sum(record.get("duration_s") or 0 for record in host["probes"].values())
    suite = Element("testsuite", name=name, time=f"{seconds:.2f}")
    properties = SubElement(suite, "properties")
    for key, value in {"status": host["status"], **caveats}.items():
        SubElement(properties, "property", name=one_line(key), value=one_line(value))
    for case in _cases(host):
        case.attrib = {"classname": name, **case.attrib}
        suite.append(case)
    _set_counts(suite)
    return suite


def render_junit(report: Report) -> str:
    caveats = {caveat.title: caveat.text for caveat in caveats_of(report.document)}
    suites = Element("testsuites", name="fleetcheck.gpu")
    suites.extend([_suite(one_line(name), host, caveats) for name, host in report.hosts.items()])
    _set_counts(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, encoding="unicode")}\n'
