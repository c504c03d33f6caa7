"""Decides whether acceptance.html concludes that the delivery can be accepted.

A verdict of `warn` lets a node be used. Acceptance asks more: every GPU of every node must have been tested under load.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict, check_named
from ....module_utils._core.units import plural
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import DEFERRED, OVERDUE, RESERVED, UNKNOWN_PART
from ..document import HostReport, RunReport, duplicate_gpus_in
from ..report import Report
from .earlier_faults import EarlierFaults
from .wording import by_check, statements_of

_LOAD_PROBES = frozenset(name for name, probe in PROBES.items() if probe.loads and probe.tests_gpus)
_REQUIRED_PROBES = [name for name, probe in PROBES.items() if probe.required_by_gate]
_CHECKS_OF_OMITTED_TESTS = (DEFERRED.name, OVERDUE.name, RESERVED.name, UNKNOWN_PART.name)


class Point(NamedTuple):
    """A row in the table of obstacles (which block acceptance) or of reservations (remarks that do not)."""

    kind: str  # "Failed", "Warning" and so on
    check: str | None
    text: str
    hosts: list[str]


@dataclass
class Conclusion:
    obstacles: list[Point]
    reservations: list[Point]
    states: dict[str, str]  # by host: failed, untested, waived, warned or passed
    fleet_size: int  # 0 unless the fleet has more nodes than the record covers
    left_out: list[str]  # the hosts of the fleet that the record does not cover

    @property
    def is_acceptance(self) -> bool:
        return not self.obstacles


def _means_untested(finding: Finding) -> bool:
    """Tell whether the finding means that something was not tested. All checks that cannot be waived mean that."""
    if finding["check"] in _CHECKS_OF_OMITTED_TESTS:
        return True
    check = check_named(finding["check"])
    return finding["status"] != "skip" and bool(check and not check.waivable)


def _is_an_obstacle(finding: Finding) -> bool:
    return (affects_verdict(finding) and finding["status"] in UNFIT) or _means_untested(finding)


def _run_obstacles(run: RunReport, has_hosts: bool) -> Iterator[Point]:
    for holds, kind, text in (
        (not has_hosts, "No nodes", "The run has no node."),
        (run["partial"], "Partial run", "It was stopped before its end."),
        (run["check_mode"], "Check mode", "It was on for this run or for one behind it, and it loads no GPU."),
        (run["drill"], "Drill", "Faults were planted on purpose."),
        (run["unknown"], "Later release", f"This release cannot judge the {', '.join(run['unknown'])}."),
    ):
        if holds:
            yield Point(kind, None, text, [])


def _has_earlier_loads(host: HostReport) -> bool:
    """Tell whether merged runs include load tests of this host from an earlier run. Those tests still count."""
    return any("from_run" in record and record["probe"] in _LOAD_PROBES for record in host["probes"].values())


def _why_untested(host: HostReport) -> str | None:
    """Return a reason against accepting the host that may appear in none of its findings."""
    if not host["gpus"]:
        return "No GPU was seen, so none was tested."
    if any(_LOAD_PROBES.isdisjoint(gpu["tested"]) for gpu in host["gpus"]):
        some = any(not _LOAD_PROBES.isdisjoint(gpu["tested"]) for gpu in host["gpus"])
        return "Some of the GPUs were not tested under load." if some else "No GPU was tested under load."
    if host["level"] == "prolog" and not _has_earlier_loads(host):
        return "The level prolog is too light to accept a node."
    return "The node's verdict is that it is unfit." if host["status"] in UNFIT else None


def _points(findings: list[tuple[str, Finding]], kind: str | None = None) -> Iterator[Point]:
    for alike in by_check(findings):
        word = kind or ("Failed" if alike.status == "fail" else "Untested")
        yield from (Point(word, alike.check, *statement) for statement in statements_of(alike.findings))


def _duplicate_gpu_obstacles(report: Report) -> Iterator[Point]:
    same_machine, moved_to = duplicate_gpus_in(report.run)
    if same_machine:
        why = "These names show the same GPU, so some node was not reached. Check where each leads, and validate it."
        yield Point("Untested", None, why, same_machine)
    for name, now_in in moved_to.items():
        action = (
            "Validate this node again. If it was only renamed, merge with -i and an inventory that lacks this name."
        )
        yield Point("Untested", None, f"A GPU that was tested here has since been found in {now_in}. {action}", [name])


def _host_state(host: HostReport, obstacles: list[Finding], is_untested: bool) -> str:
    if host["status"] == "fail" or any(each["status"] == "fail" for each in obstacles):
        return "failed"
    if obstacles or is_untested:
        return "untested"
    if any("waived" in each for each in host["findings"]):
        return "waived"
    return "warned" if host["status"] == "warn" else "passed"


def conclude(report: Report, earlier: EarlierFaults, unjudged_order: list[Point]) -> Conclusion:
    blocking, waived, warnings, states = [], [], [], {}
    untested, lacking = defaultdict(list), defaultdict(list)
    for name, host in report.hosts.items():
        own = []
        for finding in host["findings"]:
            if finding["check"] in (DEFERRED.name, OVERDUE.name) and _has_earlier_loads(host):
                continue
            if _is_an_obstacle(finding):
                own.append(finding)
            elif "waived" in finding:
                waived.append((name, finding))
            elif finding["status"] == "warn":
                warnings.append((name, finding))
        blocking += [(name, finding) for finding in own]
        why = None if any(each["status"] in UNFIT for each in own) else _why_untested(host)
        if why:
            untested[why].append(name)
        states[name] = _host_state(host, own, bool(why))
        absent = [probe for probe in _REQUIRED_PROBES if any(probe not in gpu["tested"] for gpu in host["gpus"])]
        if absent and not (own or why):
            lacking[" and ".join(absent)].append(name)
    duplicates = list(_duplicate_gpu_obstacles(report))
    for name in (*(name for name, _ in earlier.not_retested), *(name for point in duplicates for name in point.hosts)):
        states[name] = "failed" if states[name] == "failed" else "untested"
    fleet_size = max(report.run.fleet_size, len(report.hosts) + len(report.run.left_out))
    return Conclusion(
        obstacles=[
            *_run_obstacles(report.document["run"], bool(report.hosts)),
            *_points(blocking),
            *(Point("Untested", None, why, hosts) for why, hosts in untested.items()),
            *duplicates,
            *_points(earlier.not_retested, "Not retested"),
        ],
        reservations=[
            *_points(waived, "Waived"),
            *_points(warnings, "Warning"),
            *_points(earlier.relaxed, "Limit changed"),
            *(
                Point("Repaired", check, f"The fault was cleared after {steps}.", hosts)
                for (check, steps), hosts in earlier.repaired.items()
            ),
            *(
                Point("Left out", None, f"The tests did not include {names}.", hosts)
                for names, hosts in lacking.items()
            ),
            *unjudged_order,
        ],
        states=states,
        fleet_size=fleet_size if fleet_size > len(report.hosts) else 0,
        left_out=report.run.left_out,
    )


def headline(conclusion: Conclusion) -> str:
    total = len(conclusion.states)
    if not conclusion.is_acceptance:
        unfit = sum(state in ("failed", "untested") for state in conclusion.states.values())
        if not unfit:
            return "Not accepted: this run cannot serve for acceptance"
        return f"Not accepted: {unfit:,} of {plural(total, 'node')} {'is' if unfit == 1 else 'are'} unfit or untested"
    text = "This node is" if total == 1 else f"These {total:,} nodes are"
    text += " fit for acceptance"
    if conclusion.reservations:
        text += ", with reservations"
    return f"Part of the fleet: {text[0].lower()}{text[1:]}" if conclusion.fleet_size else text
