"""Builds the content of report.json, called the document. The other report files are written from it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypedDict, cast

from ...module_utils._core.finding import Status
from ...module_utils._core.info import Info
from ...module_utils._core.record import Record
from ...module_utils._core.release import RELEASE
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._judge.baseline import Changes
from .._judge.drift import Drift
from .._judge.fleet import Fleet, judge_fleet
from .._judge.outliers import MetricGroup
from .._judge.racks import RackCause, rack_causes
from .._runs.repairs import Repair
from .._runs.run import GateResult, Host, Origin, Run, Verdict
from .._state.machines import gpu_slots, seen_machine
from .._state.observation import in_start_order
from .advice import with_consistent_actions
from .job import JobReport, job_report
from .repairs import RepairReport, findings_after, repair_report, repairs_by_host

_SCHEMA = 1  # the version of report.json's format


class RunReport(TypedDict):
    id: str
    started_at: str
    check_mode: bool
    label: str | None
    ended_at: str | None
    release: str  # the release that wrote this report
    sha256: str | None  # the digest of the run's own results.jsonl
    sources: list[str]
    origins: list[Origin]  # the runs that were merged or judged again to make this run, and the runs behind those
    partial: bool
    drill: bool
    unknown: list[str]  # the probes and events that only a later release knows
    notes: list[str]  # warnings about the settings


class FleetReport(TypedDict):
    groups: list[MetricGroup]
    drift: list[Drift]
    changes: Changes | None
    racks: list[RackCause]
    same_gpu: list[str]  # host names that showed the same GPU in one run, and so lead to the same machine


class HostHistory(TypedDict):
    runs: int  # the number of earlier runs
    last_run: str | None
    recent: dict[str, dict[str, list[float]]]  # earlier values by subject and metric, the oldest first


class HostReport(Verdict):
    history: HostHistory | None
    level: str | None
    rack: str | None
    gate: GateResult | None
    repairs: list[RepairReport]  # oldest first
    info: Info | None
    probes: dict[str, Json]  # every record, also those of probes that this release does not know


class Document(TypedDict):
    schema: int
    run: RunReport
    summary: dict[str, int]
    gpu_summary: dict[str, int]
    fleet: FleetReport
    job: JobReport | None  # the diagnosis, in a run of the playbook diagnose
    hosts: dict[str, HostReport]


def known_records(host: HostReport) -> dict[str, Record]:
    """Leave out the records of probes that only a later release knows."""
    known = {key: record for key, record in host["probes"].items() if record["probe"] in PROBES}
    return cast("dict[str, Record]", known)


def records_between_nodes(document: Document) -> dict[str, Record]:
    """Return each host's record of the test between nodes, by host name."""
    records = ((name, record) for name, host in document["hosts"].items() for record in known_records(host).values())
    return {name: record for name, record in records if PROBES[record["probe"]].spans_nodes}


class DuplicateGpus(NamedTuple):
    """Hosts that show the same GPU. At most one of them can hold that GPU now."""

    # These names showed the same GPU in one run, so they lead to one machine, and another machine went untested.
    same_machine: list[str]
    moved_to: dict[str, str]  # Maps a host to the host in which a later run found one of its GPUs.


def duplicate_gpus_in(run: Run) -> DuplicateGpus:
    hosts_by_uuid: dict[str, list[Host]] = defaultdict(list)
    for host in run.hosts.values():
        if machine := seen_machine(host):
            for uuid in gpu_slots(machine):
                hosts_by_uuid[uuid].append(host)
    same_machine: set[str] = set()
    moved_to: dict[str, str] = {}
    for hosts in hosts_by_uuid.values():
        if len(hosts) == 1:
            continue
        latest = in_start_order(hosts, lambda host: (run.began(host), host.plan["began"]))[-1]
        in_latest_run = {host.name for host in hosts if host.plan["probed_by"] == latest.plan["probed_by"]}
        if len(in_latest_run) > 1:
            same_machine |= in_latest_run
        moved_to |= {host.name: latest.name for host in hosts if host.name not in in_latest_run}
    return DuplicateGpus(sorted(same_machine), moved_to)


def _count_statuses(statuses: Iterable[Status]) -> dict[str, int]:
    counted = Counter[str](statuses)
    return {status: counted[status] for status in ("pass", "warn", "fail", "error")}


def _host_report(host: Host, verdict: Verdict, repairs: list[Repair]) -> HostReport:
    records: Json = {**host.records, **host.unknown_records}
    past, history = host.past, None
    if past and (past["runs"] or past["recent"]):
        history = HostHistory(runs=past["runs"], last_run=past["last_run"], recent=past["recent"])
    return {
        **verdict,
        "findings": with_consistent_actions(findings_after(repairs, verdict)),
        "history": history,
        "level": host.plan["level"],
        "rack": host.rack,
        "gate": host.gate,
        "repairs": list(map(repair_report, repairs)),
        "info": host.info,
        "probes": records,
    }


def make_document(run: Run, fleet: Fleet | None = None) -> Document:
    fleet = fleet or judge_fleet(run)
    repairs = repairs_by_host(run, fleet)
    records = (record for host in run.hosts.values() for record in host.records.values())
    return {
        "schema": _SCHEMA,
        "run": {
            "id": run.header["id"],
            "started_at": run.header["started_at"],
            "check_mode": run.header["check_mode"],
            "label": run.header.get("label"),
            "ended_at": (run.ending or {}).get("ended_at"),
            "release": RELEASE,
            "sha256": run.sha256,
            "sources": run.header.get("sources", []),
            "origins": run.header.get("origins", []),
            "partial": run.partial,
            "drill": any(record["parameters"].get("drill") for record in records),
            "unknown": run.unknown_parts(),
            "notes": list(dict.fromkeys(note for host in run.hosts.values() for note in host.plan["notes"])),
        },
        "summary": _count_statuses(verdict["status"] for verdict in fleet.verdicts.values()),
        "gpu_summary": _count_statuses(gpu["status"] for verdict in fleet.verdicts.values() for gpu in verdict["gpus"]),
        "fleet": {
            "groups": fleet.groups,
            "drift": fleet.drift,
            "changes": fleet.changes,
            "racks": list(rack_causes(run, fleet.verdicts)),
            "same_gpu": duplicate_gpus_in(run).same_machine,
        },
        "job": job_report(run, fleet.diagnosis) if fleet.diagnosis else None,
        "hosts": {
            name: _host_report(host, fleet.verdicts[name], repairs.get(name, []))
            for name, host in sorted(run.hosts.items())
        },
    }
