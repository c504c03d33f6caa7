"""A run, as the sum of its events. The play, the callback and playbook report all build it the same way.

Whether a run loads a node of a cluster that is in use, and what the gate then did with it.

A host's verdict, as the play is told it and as a run saves it.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import Finding, Status, check_named
from ...module_utils._core.info import GpuIdentity, Info
from ...module_utils._core.problem import SavedProblem
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.journal import JournalExcerpt, is_standalone
from .._settings.policy import Policy
from .past import Baseline, Past

Purpose = Literal["validate", "onboard", "patrol"]
# Causes of a deferral that are acted on. Another run is loading the node; the scheduler could not be read, or did not
# reserve it; or a process came after the load had begun.
Obstacle = Literal["locked", "unreserved", "interrupted"]


class _OnlySometimes(TypedDict, total=False):
    to_retest: list[str]  # the checks that it failed under a threshold which has been changed since
    driver_kept_off: str  # a sentence on how the gate's taint keeps the driver's pods off the node


class Turn(_OnlySometimes):
    purpose: Purpose
    deferred: str | None  # why it is not loaded
    obstacle: Obstacle | None
    reserved_until: float | None  # by the controller's clock
    last_load: str | None  # before this run; only a patrol looks that up
    is_due: bool  # That was at least gpu_patrol_every ago, or never.


class GateResult(TypedDict):
    admitted: bool
    deferred: bool  # It is open to jobs as it was, though this run has not found it fit.
    undecided: bool  # Only check mode keeps it from being admitted.
    needs_retest: bool  # It is held for results, and not for a person or by someone else.
    status: str
    reason: str | None
    must_pass: str | None
    node: str
    scheduler: str | None
    changes: list[str]
    trouble: str | None
    over_limit: bool  # It is unfit, and was left open because of gpu_gate_max_held or a `shared_fault`.
    shared_fault: str | None  # the check for which it was left open, as all nodes that were loaded of late fail it
    last_load: str | None
    overdue: bool


def decision_of(result: GateResult) -> str:
    if result["admitted"]:
        return "admitted"
    if result["trouble"]:  # Not "held": the node may be open to jobs.
        return "not gated"
    return "deferred" if result["deferred"] else "undecided" if result["undecided"] else "held"


class GpuVerdict(GpuIdentity):
    tested: list[str]  # by these probes
    status: Status


class PartVerdict(TypedDict):
    """That of a link, a port, a pair or a group."""

    subject: Subject
    name: str | None
    tested: list[str]
    status: Status


class Verdict(TypedDict):
    status: Status
    msg: str
    findings: list[Finding]
    gpus: list[GpuVerdict]
    parts: list[PartVerdict]
    tested: list[str]  # the probes that tested all of their subjects


SCHEMA = 2
HOST_LIST = ","  # stands for an inventory such as "a,b,", which may name a whole fleet
_ABOUT_A_HOST = ("target", "info", "record", "problem", "finding", "journal", "past", "verdict")


class Origin(TypedDict):
    """A saved run that another was made from."""

    id: str
    started_at: str
    label: str | None
    release: str | None  # None if the run did not save it
    sha256: str | None  # of its results.jsonl


class Invocation(TypedDict):
    """How the run was started."""

    inventory: list[str]  # paths, or HOST_LIST
    login: list[str]  # options of ansible-playbook
    variables: Json  # from -e


class HostPlan(Policy):
    """What a saved run keeps of a host's plan."""

    level: str | None
    probes: Collection[str]
    notes: list[str]  # warnings about its settings
    validation: str | None  # its id
    began: Moment
    at: str | None  # when its validation began, by the controller's clock
    probed_by: str | None  # the id of the run that probed it, in a run that was made from others
    turn: Turn | None
    held_for: str | None  # the faults in our reason before the tests. Empty if it had none; None if that was not read
    rack: str | None
    invocation: Invocation | None
    load_only: list[str] | None  # the addresses of a job's GPUs, where only those were to be loaded
    is_standalone: bool  # The node command or a play's own modules made it, and not the role from the inventory.


def _host_plan(plan: Json) -> HostPlan:
    return {
        "level": plan.get("level"),
        "probes": plan.get("probes", []),
        "thresholds": plan.get("thresholds", {}),
        "model_thresholds": plan.get("model_thresholds", {}),
        "waivers": plan.get("waivers", []),
        "notes": plan.get("notes", []),
        "validation": plan.get("validation"),
        "began": plan.get("began", {}),
        "at": plan.get("at"),
        "probed_by": plan.get("probed_by"),
        "turn": plan.get("turn"),
        "held_for": plan.get("held_for"),
        "rack": plan.get("rack"),
        "invocation": plan.get("invocation"),
        "load_only": plan.get("load_only"),
        "is_standalone": plan.get("is_standalone", not plan or is_standalone(plan.get("run_id"))),
    }


def _free_key(probe: str, taken: Collection[str]) -> str:
    keys = (probe + (f"_{count}" if count > 1 else "") for count in itertools.count(1))
    return next(key for key in keys if key not in taken)


@dataclass
class Host:
    name: str
    plan: HostPlan = field(default_factory=lambda: _host_plan({}))
    info: Info | None = None
    records: dict[str, Record] = field(default_factory=dict)  # by probe; a probe's second record is "<probe>_2"
    problems: list[SavedProblem] = field(default_factory=list)
    verdict: Verdict | None = None  # what the play was told, if it got that far
    arrived: str | None = None  # when the controller got its last record
    arrived_moment: Moment = field(default_factory=dict)
    journal: list[JournalExcerpt] = field(default_factory=list)  # what the node's journal told of other validations
    past: Past | None = None
    gate: GateResult | None = None
    # What a later release saved, and this one does not know. It is kept as it is.
    unknown_records: dict[str, Json] = field(default_factory=dict)
    unknown_findings: list[Finding] = field(default_factory=list)  # of the fleet's rules; a record keeps its own
    unknown_events: list[Json] = field(default_factory=list)

    @property
    def own_records(self) -> list[Record]:
        """Without those that a merge has kept of earlier runs."""
        return [record for record in self.records.values() if "from_run" not in record]

    @property
    def is_finished(self) -> bool:
        """Whether each probe of its plan gave a record, or something says why not."""
        arrived = {record["probe"] for record in (*self.own_records, *self.unknown_records.values())}
        return bool(self.problems or (arrived and arrived.issuperset(self.plan["probes"])))

    def add_record(self, record: Mapping[str, Any]) -> None:
        """An equal record is dropped, as an async task's result arrives twice. Any other is kept beside the first."""
        records: Json = self.records if record["probe"] in PROBES else self.unknown_records
        if record not in records.values():
            records[_free_key(record["probe"], records)] = record
            self.verdict = None

    def events(self) -> Iterator[Json]:
        yield {"event": "plan", "host": self.name, "plan": self.plan}
        if self.info:
            yield {"event": "info", "host": self.name, "info": self.info}
        records = (*self.records.values(), *self.unknown_records.values())
        stamp = {"at": self.arrived, "moment": self.arrived_moment} if self.arrived else {}
        yield from ({"event": "record", "host": self.name, "record": record, **stamp} for record in records)
        yield from ({"event": "journal", "host": self.name, "journal": excerpt} for excerpt in self.journal)
        if self.past:
            yield {"event": "past", "host": self.name, "past": self.past}
        if self.gate:
            yield {"event": "gate", "host": self.name, "gate": self.gate}
        yield from ({"event": "problem", "host": self.name, "problem": each, **stamp} for each in self.problems)
        yield from ({"event": "finding", "host": self.name, "finding": found} for found in self.unknown_findings)
        yield from self.unknown_events


@dataclass
class Run:
    header: Json = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    baseline: Baseline | None = None
    peers: list[list[Any]] = field(default_factory=list)  # other parts' samples from the history, for a small run
    left_out: list[str] = field(default_factory=list)  # hosts of the fleet that it does not have
    fleet_size: int = 0  # where only the number of the fleet's hosts is known
    replaced: list[Host] = field(default_factory=list)  # earlier validations of hosts that were validated again
    ending: Json | None = None
    unknown_events: list[Json] = field(default_factory=list)  # those that name none of its hosts
    sha256: str | None = None  # of its results.jsonl

    @property
    def partial(self) -> bool:
        return not self.ending or bool(self.ending["partial"])

    @property
    def has_new_results(self) -> bool:
        """Check mode tests nothing, and a run that the playbook report made only repeats others."""
        return not (self.header.get("sources") or self.header["check_mode"])

    def origins(self) -> list[Origin]:
        """The runs that it was made from, and then itself."""
        own: Origin = {
            "id": self.header["id"],
            "started_at": self.header["started_at"],
            "label": self.header.get("label"),
            "release": self.header.get("release"),
            "sha256": self.sha256,
        }
        return [*self.header.get("origins", ()), own]

    def began(self, host: Host) -> str:
        return str(host.plan["at"] or self.header.get("started_at", ""))

    def probed_by(self, host: Host) -> str:
        """The run that probed the host, and not one that only judged it again."""
        return str(host.plan["probed_by"] or self.header.get("id", ""))

    def validation_of(self, host: Host) -> str:
        if host.plan["validation"]:
            return host.plan["validation"]
        earlier = [each for each in self.replaced if each.name == host.name]
        place = next((f"#{place}" for place, each in enumerate(earlier) if each is host), "")
        return f"{self.probed_by(host)}/{host.name}{place}"

    def unknown_parts(self) -> list[str]:
        """The kinds of record and event that this release does not know, such as "probe nccl"."""
        hosts = self.hosts.values()
        probes = {f"probe {record['probe']}" for host in hosts for record in host.unknown_records.values()}
        events = [*self.unknown_events, *(event for host in hosts for event in host.unknown_events)]
        checks = {f"check {found['check']}" for host in hosts for found in host.unknown_findings}
        return sorted(probes) + sorted(checks) + sorted({f"event {event['event']}" for event in events})

    def apply(self, events: Iterable[Json]) -> Run:
        for event in events:
            kind = event["event"]
            if kind == "run":
                self.header = event["run"]
            elif kind == "baseline":
                self.baseline = event["baseline"]
            elif kind == "peers":
                self.peers = event["peers"]
            elif kind == "fleet":
                self.left_out, self.fleet_size = event["left_out"], event.get("size", 0)
            elif kind == "end":
                self.ending = event["end"]
            elif kind == "untarget":
                self.hosts.pop(event["host"], None)
            elif kind == "plan":  # A new validation of a host replaces all that was known of it.
                if (earlier := self.hosts.get(event["host"])) and (earlier.records or earlier.problems):
                    self.replaced.append(earlier)
                self.hosts[event["host"]] = Host(event["host"], _host_plan(event["plan"]))
            elif kind in _ABOUT_A_HOST or str(event.get("host")) in self.hosts:
                self._apply_to_host(self.hosts.setdefault(event["host"], Host(event["host"])), kind, event)
            else:
                self.unknown_events.append(event)
        return self

    @staticmethod
    def _apply_to_host(host: Host, kind: str, event: Json) -> None:
        if kind == "info":
            host.info = event["info"]
        elif kind == "record":
            host.add_record(event["record"])
            host.arrived, host.arrived_moment = event.get("at"), event.get("moment", {})
        elif kind == "journal":
            host.journal.append(event["journal"])
        elif kind == "past":
            host.past = event["past"]
        elif kind == "gate":
            host.gate = event["gate"]
        elif kind == "deferred":  # The node turned out to be in use once its job had started.
            probes = [name for name in host.plan["probes"] if name in event["probes"]]
            host.plan = {**host.plan, "turn": event["turn"], "probes": probes}
        elif kind == "problem":
            host.problems.append(event["problem"])
            if "at" in event:
                host.arrived, host.arrived_moment = event["at"], event.get("moment", {})
            host.verdict = None
        elif kind == "verdict":
            host.verdict = event["verdict"]
            findings = event["verdict"]["findings"]
            host.unknown_findings = [
                found for found in findings if not (found.get("probe") or check_named(found["check"]))
            ]
        elif kind == "finding":
            host.unknown_findings.append(event["finding"])
        elif kind == "target":  # A play that calls the modules itself makes no plan.
            if "validation" in event and not host.plan["validation"]:
                host.plan = {**host.plan, "validation": event["validation"], "began": event["began"]}
        else:
            host.unknown_events.append(event)
