"""A run and its hosts, built from the events in results.jsonl, and the types of what a run decides about a host.

The play, the callback and the playbook `report` all build a run with `Run.apply`, so they see the same run.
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
from ...module_utils._core.tray import Tray, rack_of, tray_of
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.journal import JournalExcerpt, is_standalone
from .._settings.job import UserJob
from .._settings.policy import Policy
from .past import Baseline, Fault, Past
from .repairs import Repair

SCHEMA = 2  # the format of a saved run
# Saved in place of an inventory such as `-i a,b,`, because that list of hosts could be as long as the fleet.
HOST_LIST = ","
_HOST_EVENTS = ("target", "info", "record", "problem", "finding", "journal", "past", "verdict")

Purpose = Literal["validate", "onboard", "patrol", "repair"]
# Why a node's load tests were put off. Only the reasons that other code must tell apart have a name here.
Obstacle = Literal[
    "locked",  # Another run is loading the node.
    "unreserved",  # The scheduler could not be read, or did not reserve the node.
    "interrupted",  # Another process began to use a GPU after the load had started.
]


class _OptionalTurnKeys(TypedDict, total=False):
    to_retest: list[str]  # the checks that the node failed under a threshold that has since been changed
    upgrade: str  # in a patrol: the changes of versions since the node's last full load, which make it due
    retests: dict[str, Json]  # after a repair step: the probes that the node's faults demand, with their options
    driver_kept_off: str  # in Kubernetes: a message that the gate's taint keeps the GPU driver's pod off the node


class Turn(_OptionalTurnKeys):
    """The decision whether this run may put a node under load. It is needed where the cluster has users' jobs."""

    purpose: Purpose
    deferred: str | None  # why the node is not loaded, or None if the node is loaded
    obstacle: Obstacle | None
    reserved_until: float | None  # a Unix time on the controller's clock
    last_load: str | None  # the date of the node's last load before this run; only a patrol looks it up
    is_due: bool  # The last load was at least gpu_patrol_every ago, or there has been none.


class GpuVerdict(GpuIdentity):
    tested: list[str]  # the probes that tested the GPU
    status: Status


class PartVerdict(TypedDict):
    """The verdict on a link between GPUs, a network port, a pair of nodes or a group of GPUs."""

    subject: Subject
    name: str | None
    tested: list[str]
    status: Status


class Verdict(TypedDict):
    """A host's verdict, as the play receives it and as the run saves it."""

    status: Status
    msg: str
    findings: list[Finding]
    gpus: list[GpuVerdict]
    parts: list[PartVerdict]
    tested: list[str]  # the probes that left none of their GPUs, links or ports untested


class _OptionalGateKeys(TypedDict, total=False):
    upgrade: str  # the changes of versions that made the node due for a patrol's load


class GateResult(_OptionalGateKeys):
    """What the gate did with a node."""

    admitted: bool
    deferred: bool  # The node stays open to jobs, as it was before, though this run has not found it fit.
    undecided: bool  # Nothing speaks against the node, but Ansible's check mode admits no node.
    needs_retest: bool  # The gate holds the node for its test results, and not just for a person's action or review.
    status: str
    reason: str | None
    must_pass: str | None
    node: str
    scheduler: str | None
    changes: list[str]
    trouble: str | None  # why the gate could not carry out its decision
    over_limit: bool  # The node is unfit, but was left open because of gpu_gate_max_held or a `shared_fault`.
    # The check that this node fails, if all recently loaded nodes fail it too. The gate then leaves the node open.
    shared_fault: str | None
    last_load: str | None
    overdue: bool


def decision_of(result: GateResult) -> str:
    """Return the gate's result in a word or two."""
    if result["admitted"]:
        return "admitted"
    if result["trouble"]:  # The node may still be open to jobs, so it must not be called held.
        return "not gated"
    if result["deferred"]:
        return "deferred"
    return "undecided" if result["undecided"] else "held"


def shown_decision(result: GateResult, check_mode: bool) -> str:
    """Return the decision for a person to read. Without a scheduler, or in check mode, the gate holds nothing."""
    decision = decision_of(result)
    return "would be held" if decision == "held" and (check_mode or not result["scheduler"]) else decision


class Origin(TypedDict):
    """A saved run from which another run, such as a merge, was made."""

    id: str
    started_at: str
    label: str | None
    release: str | None  # None if the run did not save its release
    sha256: str | None  # the digest of the run's results.jsonl


class Invocation(TypedDict):
    """How the run was started, so that the report can print a command that retests a host."""

    inventory: list[str]  # paths, or HOST_LIST
    login: list[str]  # ansible-playbook's options for logging in to the nodes
    variables: Json  # the extra variables (-e)


class HostPlan(Policy):
    """What a saved run keeps of a host's plan."""

    level: str | None
    probes: Collection[str]
    notes: list[str]  # warnings about the host's settings
    validation: str | None  # the validation's id
    began: Moment
    at: str | None  # when the validation began, by the controller's clock
    probed_by: str | None  # in a run that was made from other runs: the id of the run that probed the host
    turn: Turn | None
    # The faults that the scheduler's reason for holding the node (Slurm's drain reason) named before the tests. It is
    # "" if the node was open, and None if the scheduler was not asked or someone else had closed the node.
    held_for: str | None
    has_repair_steps: bool  # That reason listed steps of the playbook repair.
    rack: str | None
    invocation: Invocation | None
    load_only: list[str] | None  # in a Slurm prolog: the PCI addresses of the GPUs of the user's job
    # The node's command-line tool or a directly called module ran the probes, so the inventory's settings were not
    # used.
    is_standalone: bool
    user_job: UserJob | None  # the job that this validation diagnosed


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
        "has_repair_steps": plan.get("has_repair_steps", False),
        "rack": plan.get("rack"),
        "invocation": plan.get("invocation"),
        "load_only": plan.get("load_only"),
        "user_job": plan.get("user_job"),
        "is_standalone": plan.get("is_standalone", not plan or is_standalone(plan.get("run_id"))),
    }


def _unused_record_key(probe: str, taken: Collection[str]) -> str:
    keys = itertools.chain([probe], (f"{probe}_{number}" for number in itertools.count(2)))
    return next(key for key in keys if key not in taken)


@dataclass
class Host:
    """One validation of one host: its plan, its records, and what was decided about it."""

    name: str
    plan: HostPlan = field(default_factory=lambda: _host_plan({}))
    info: Info | None = None
    records: dict[str, Record] = field(default_factory=dict)  # by probe; a probe's second record is "<probe>_2"
    problems: list[SavedProblem] = field(default_factory=list)
    verdict: Verdict | None = None  # the verdict that the play was given, if the play got that far
    arrived: str | None = None  # when the controller received the host's last record
    arrived_moment: Moment = field(default_factory=dict)
    journal: list[JournalExcerpt] = field(default_factory=list)  # what the node's journal held of other validations
    past: Past | None = None
    gate: GateResult | None = None
    repairs: list[Repair] = field(default_factory=list)  # each revision that the playbook repair saved
    # Data that a newer release of this collection saved and this one does not understand. It is kept unchanged.
    unknown_records: dict[str, Json] = field(default_factory=dict)
    unknown_findings: list[Finding] = field(default_factory=list)  # only findings that belong to no record
    unknown_events: list[Json] = field(default_factory=list)

    @property
    def own_records(self) -> list[Record]:
        """The records that this validation measured. A merge of runs also gives a host older records; not those."""
        return [record for record in self.records.values() if "from_run" not in record]

    @property
    def tray(self) -> Tray | None:
        return tray_of(self.info["gpus"]) if self.info else None

    @property
    def rack(self) -> str | None:
        """The rack that the user names, or else the one that the hardware reports."""
        return self.plan["rack"] or (rack_of(tray) if (tray := self.tray) else None)

    @property
    def past_faults(self) -> list[Fault]:
        return self.past["faults"] if self.past else []

    @property
    def is_finished(self) -> bool:
        """Whether every planned probe gave a record, or the host had a problem, such as being unreachable."""
        arrived = {record["probe"] for record in (*self.own_records, *self.unknown_records.values())}
        return bool(self.problems or (arrived and arrived.issuperset(self.plan["probes"])))

    def add_record(self, record: Mapping[str, Any]) -> None:
        """Add a record, unless the host already has an equal one. Ansible delivers an async task's result twice."""
        records: Json = self.records if record["probe"] in PROBES else self.unknown_records
        if record not in records.values():
            records[_unused_record_key(record["probe"], records)] = record
            self.verdict = None

    def events(self) -> Iterator[Json]:
        """Yield the events from which `Run.apply` builds this host again. The verdict is not among them."""
        yield {"event": "plan", "host": self.name, "plan": self.plan}
        if self.info:
            yield {"event": "info", "host": self.name, "info": self.info}
        arrival = {"at": self.arrived, "moment": self.arrived_moment} if self.arrived else {}
        for record in (*self.records.values(), *self.unknown_records.values()):
            yield {"event": "record", "host": self.name, "record": record, **arrival}
        for excerpt in self.journal:
            yield {"event": "journal", "host": self.name, "journal": excerpt}
        if self.past:
            yield {"event": "past", "host": self.name, "past": self.past}
        if self.gate:
            yield {"event": "gate", "host": self.name, "gate": self.gate}
        for repair in self.repairs:
            yield {"event": "repair", "host": self.name, "repair": repair}
        for problem in self.problems:
            yield {"event": "problem", "host": self.name, "problem": problem, **arrival}
        for finding in self.unknown_findings:
            yield {"event": "finding", "host": self.name, "finding": finding}
        yield from self.unknown_events


@dataclass
class Run:
    header: Json = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    baseline: Baseline | None = None
    # Values that other hosts measured earlier. A run of few nodes takes them from the history, to compare its own with.
    peers: list[list[Any]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # the fleet's hosts that are not in this run
    fleet_size: int = 0  # how many hosts the fleet has; for a run that cannot name them in `left_out`
    # If the run validated a host more than once, `hosts` has the last validation, and this list has the earlier ones.
    replaced: list[Host] = field(default_factory=list)
    ending: Json | None = None  # None if the run was killed, or is still going
    unknown_events: list[Json] = field(default_factory=list)  # a later release's events that are about no host
    sha256: str | None = None  # the digest of the run's results.jsonl

    @property
    def partial(self) -> bool:
        return not self.ending or bool(self.ending["partial"])

    @property
    def has_new_results(self) -> bool:
        """False in check mode, which tests nothing, and for a run that the playbook `report` made from other runs."""
        return not (self.header.get("sources") or self.header["check_mode"])

    def origins(self) -> list[Origin]:
        """Return the runs that this run was made from, and then this run itself."""
        this_run: Origin = {
            "id": self.header["id"],
            "started_at": self.header["started_at"],
            "label": self.header.get("label"),
            "release": self.header.get("release"),
            "sha256": self.sha256,
        }
        return [*self.header.get("origins", ()), this_run]

    def began(self, host: Host) -> str:
        """Return the date at which the host's validation began."""
        return str(host.plan["at"] or self.header.get("started_at", ""))

    def probed_by(self, host: Host) -> str:
        """Return the id of the run that probed the host. That is an earlier run if this one only reuses its records."""
        return str(host.plan["probed_by"] or self.header.get("id", ""))

    def validation_of(self, host: Host) -> str:
        """Return the validation's id. If the plan has none, as in old runs, one is made from the run and the host."""
        if host.plan["validation"]:
            return host.plan["validation"]
        earlier = [other for other in self.replaced if other.name == host.name]
        suffix = next((f"#{index}" for index, other in enumerate(earlier) if other is host), "")
        return f"{self.probed_by(host)}/{host.name}{suffix}"

    def unknown_parts(self) -> list[str]:
        """Name the probes, checks and events in the run that this release does not know, as in "probe nccl"."""
        hosts = self.hosts.values()
        probes = {f"probe {record['probe']}" for host in hosts for record in host.unknown_records.values()}
        checks = {f"check {finding['check']}" for host in hosts for finding in host.unknown_findings}
        events = [*self.unknown_events, *(event for host in hosts for event in host.unknown_events)]
        return sorted(probes) + sorted(checks) + sorted({f"event {event['event']}" for event in events})

    def apply(self, events: Iterable[Json]) -> Run:
        """Update the run with these events, and return the run."""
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
            elif kind == "plan":  # A plan starts a new validation, which inherits nothing from the host's last one.
                earlier = self.hosts.get(event["host"])
                if earlier and (earlier.records or earlier.problems):
                    self.replaced.append(earlier)
                self.hosts[event["host"]] = Host(event["host"], _host_plan(event["plan"]))
            elif kind in _HOST_EVENTS or str(event.get("host")) in self.hosts:
                _apply_to_host(self.hosts.setdefault(event["host"], Host(event["host"])), kind, event)
            else:
                self.unknown_events.append(event)
        return self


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
    elif kind == "repair":
        host.repairs.append(event["repair"])
    elif kind == "deferred":  # The node was found to be in use only after its validation had started.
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
            finding for finding in findings if not (finding.get("probe") or check_named(finding["check"]))
        ]
    elif kind == "finding":
        host.unknown_findings.append(event["finding"])
    elif kind == "target":
        # A user's play that calls the probe modules directly saves no plan. It saves the validation's id in this event.
        if "validation" in event and not host.plan["validation"]:
            host.plan = {**host.plan, "validation": event["validation"], "began": event["began"]}
    else:
        host.unknown_events.append(event)
