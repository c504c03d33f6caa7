"""junit.xml: a suite for each host, with a case for the node as a whole and each GPU and port, and all its links."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from ...module_utils._core.finding import Finding, check_and_subject, headline
from ...module_utils._core.status import Status, worst
from ...module_utils._core.subject import Subject, gpu_subject, subject_label
from ...module_utils._judging.shared_rules import UNTESTED
from .causes import waiver_note
from .document import HostReport
from .notices import notices_of
from .report import Report
from .text import one_line, printable

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _described(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        note = waiver_note(finding)
        lines.append(f"{finding['status']}: {check_and_subject(finding)}: {finding['message']}")
        lines += [f"  {note}"] * bool(note) + [f"  Next: {finding['action']}"] * (finding["status"] != "skip")
    return printable("\n".join(lines))


def _case(suite: Element, name: str, status: str, findings: list[Finding], otherwise: str) -> Element:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=one_line(name))
    if status in _TAGS:
        blocking = [finding for finding in findings if finding["status"] == status and "waived" not in finding]
        message, kind = (headline(blocking), blocking[0]["check"]) if blocking else (otherwise, status)
        SubElement(case, _TAGS[status], message=one_line(message), type=kind).text = _described(findings)
    elif findings:
        SubElement(case, "system-out").text = _described(findings)
    return case


def _counts(suite: Element) -> Counter[str]:
    tags = Counter([element.tag for element in suite.iter()])
    return Counter({attribute: tags[tag] for attribute, tag in _COUNTED.items()})


def _subject_case(suite: Element, name: str, own: list[Finding], status: Status, host: HostReport) -> None:
    case = _case(suite, name, status, own, host["msg"])
    gaps = [finding for finding in own if finding["check"] == UNTESTED.name]
    if gaps and status not in _TAGS:  # Without this, CI would show it as passed.
        case.insert(0, Element("skipped", message=one_line(headline(gaps))))


def _suite(name: str, host: HostReport, properties: dict[str, str]) -> Element:
    seconds = sum(record.get("duration_s") or 0 for record in host["probes"].values())
    suite = Element("testsuite", name=one_line(name), time=f"{seconds:.2f}")
    listed = SubElement(suite, "properties")
    for key, value in {"status": host["status"], **properties}.items():
        SubElement(listed, "property", name=key, value=value)
    _case(suite, "node", host["status"], host["findings"], host["msg"])

    def about(subject: Subject) -> list[Finding]:
        return [finding for finding in host["findings"] if subject["id"] and finding["subject"] == subject]

    for gpu in host["gpus"]:
        title = f"GPU {gpu['pci_address'] or gpu['index']}"
        _subject_case(suite, title, about(gpu_subject(gpu["pci_address"])), gpu["status"], host)
    if links := {part["status"] for part in host["parts"] if part["subject"]["kind"] == "link"}:
        on_links = [finding for finding in host["findings"] if finding["subject"]["kind"] == "link"]
        _subject_case(suite, "links", on_links, worst(links), host)
    for part in host["parts"]:
        if part["subject"]["kind"] != "link":
            _subject_case(suite, str(subject_label(part["subject"])), about(part["subject"]), part["status"], host)
    return suite


def render_junit(report: Report) -> Iterator[str]:
    """A suite at a time, as its text takes far less memory than its elements."""
    properties = {notice.title: one_line(notice.text) for notice in notices_of(report.document)}
    texts, totals = [], Counter[str]()
    for name, host in report.hosts.items():
        suite = _suite(name, host, properties)
        totals.update(counts := _counts(suite))
        suite.attrib |= {attribute: str(count) for attribute, count in counts.items()}
        texts.append(tostring(suite, encoding="unicode"))
    in_all = " ".join(f'{attribute}="{totals[attribute]}"' for attribute in _COUNTED)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="fleetcheck.gpu" {in_all}>'
    yield from texts
    yield "</testsuites>\n"
