"""A fleet's findings grouped by cause, so that one fault on 500 hosts is one entry."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from ...module_utils._core.finding import Finding, Status, affects_verdict, check_named, original_check, severity
from ...module_utils._core.subject import Kind, part_of
from .._judge.racks import RackCause
from .._settings.hostlists import natural_order
from .document import Document


@dataclass
class Cause:
    check: str
    status: Status
    waived: bool
    findings: list[tuple[str, Finding]]  # pairs of host name and finding
    # Set if the findings cluster in one rack. They may then be of several checks, and `check` names the worst.
    rack: RackCause | None = None

    @property
    def counts(self) -> bool:
        """Whether the cause affects a verdict. Users' report templates use this property, so its name must stay."""
        return not self.waived and self.status != "skip"

    @property
    def title(self) -> str:
        if self.rack:
            return f"{self.check} in rack {self.rack['rack']}"
        first_found_by = original_check(self.findings[0][1])
        return self.check if first_found_by == self.check else f"{self.check}: {first_found_by}"

    @property
    def reason(self) -> str | None:
        check = check_named(self.check)
        return check.reason if check else None

    @cached_property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for host, _ in self.findings))

    @cached_property
    def gpu_count(self) -> int:
        return self.subject_counts["gpu"]

    @cached_property
    def subject_counts(self) -> Counter[Kind]:
        """How many GPUs, ports and other parts the findings name."""
        parts = ((host, part_of(found["subject"])) for host, found in self.findings)
        # An NVLink domain is the same one on each of its hosts.
        subjects = {(part["kind"], "" if part["kind"] == "domain" else host, part["id"]) for host, part in parts}
        return Counter(sorted(kind for kind, _host, subject_id in subjects if subject_id))

    @cached_property
    def messages(self) -> dict[str, list[tuple[str, Finding]]]:
        """The findings that share each message."""
        by_message = defaultdict(list)
        for host, finding in self.findings:
            by_message[finding["message"]].append((host, finding))
        return dict(by_message)

    def examples(self, most: int) -> dict[str, list[tuple[str, Finding]]]:
        """Pick up to `most` example messages, each from a host that no earlier example has.

        For skipped checks a host may repeat, because each message gives another reason for skipping.
        """
        chosen: dict[str, list[tuple[str, Finding]]] = {}
        named: set[str] = set()
        for message, findings in self.messages.items():
            hosts = {host for host, _ in findings}
            if len(chosen) < most and (self.status == "skip" or not hosts <= named):
                chosen[message] = findings
                named |= hosts
        return chosen

    @cached_property
    def actions(self) -> list[str]:
        """What to do: the action for the rack first, then the findings' actions with the commonest first."""
        tally = Counter(finding["action"] for _, finding in self.findings)
        first = [self.rack["action"]] if self.rack else []
        return first + [action for action, _ in tally.most_common() if action not in (None, "None.", *first)]

    @cached_property
    def waivers(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (waiver_note(finding) for _, finding in self.findings))))


def waiver_note(finding: Finding) -> str | None:
    if waiver := finding.get("waived"):
        return f"Waived{' until ' + waiver['expires'] if waiver['expires'] else ''}: {waiver['reason']}"
    if waiver := finding.get("expired_waiver"):
        return f"The waiver expired on {waiver['expires']}: {waiver['reason']}"
    return None


def _rack_cause(rack: RackCause, findings: list[tuple[str, Finding]]) -> Cause:
    _host, first = min(findings, key=lambda each: (severity(each[1]["status"]), rack["checks"].index(each[1]["check"])))
    return Cause(first["check"], first["status"], False, findings, rack)


def causes_of(document: Document) -> list[Cause]:
    """Return the causes with the worst first, then the most widespread. Waived and skipped causes come last."""
    racks = document["fleet"]["racks"]
    rack_indexes = {
        (host, check): index for index, rack in enumerate(racks) for host in rack["hosts"] for check in rack["checks"]
    }
    grouped, by_rack = defaultdict(list), defaultdict(list)
    for name in sorted(document["hosts"], key=natural_order):
        for finding in document["hosts"][name]["findings"]:
            if (name, finding["check"]) in rack_indexes and affects_verdict(finding):
                by_rack[rack_indexes[name, finding["check"]]].append((name, finding))
            else:
                # Uncleared failures all have one check, and are told apart by the check that first found them.
                key = finding["check"], finding["status"], "waived" in finding
                grouped[key, original_check(finding)].append((name, finding))
    causes = [_rack_cause(racks[index], findings) for index, findings in by_rack.items()]
    causes += [Cause(*key, findings) for (key, _original_check), findings in grouped.items()]
    return sorted(causes, key=lambda cause: (not cause.counts, severity(cause.status), -len(cause.hosts)))
