"""Writes tickets/<host>.txt, the text about an unfit host to send to its vendor. The page shows the same text."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict, worst
from ....module_utils._core.record import Record
from ....module_utils._core.subject import NODE
from ....module_utils._core.tray import position_of
from ....module_utils._core.units import plural
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import DEFERRED, OVERDUE
from ....module_utils._rules.shared_rules import UNTESTED
from ..._runs.folder import TICKETS
from ..._runs.run import Host
from ..._state.faults import probe_ran
from ..document import HostReport, RunReport
from ..report import Report
from ..text import STATUS_WORDS, one_line, sentence
from .commands import command_lines
from .fields import Field, field_lines, finding_lines, past_fields
from .parts import LastKnown, PartBlocks
from .repairs import repair_blocks

_SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_LONGEST_ESCAPED_NAME = 60
_LOG_EVENT_KEYS = ("events", "switch_events", "other_switch_events", "notices", "host_events")
_MOST_LOG_LINES = 50
_MOST_SOURCES = 5
_LONGEST_LABEL = 500
# These say only that the node was in use or that a test was left out, which is nothing for a vendor.
_CHECKS_WITHOUT_A_TICKET = (DEFERRED.name, OVERDUE.name, UNTESTED.name)


def _escaped_stem(name: str) -> str:
    """Return a file name for a host name that is not safe as one, such as "a_b+<digest>" for "a/b".

    No safe name has a plus sign, and the digest tells escaped names apart, so two hosts never share a file.
    """
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub('^-|[^A-Za-z0-9-]', '_', name[:_LONGEST_ESCAPED_NAME])}+{digest}"


def file_stems(names: Collection[str]) -> dict[str, str]:
    """Map each host name to a file name without suffix. The stems differ even where the file system ignores case."""
    lowercase_counts = Counter(name.lower() for name in names)

    def is_safe(name: str) -> bool:
        return bool(_SAFE_FILE_NAME.fullmatch(name)) and (name == name.lower() or lowercase_counts[name.lower()] == 1)

    return {name: name if is_safe(name) else _escaped_stem(name) for name in names}


def has_ticket(host: HostReport) -> bool:
    """Tell whether the host has a ticket. It has none if its verdict says only that it was not put under load."""
    counted = list(filter(affects_verdict, host["findings"]))
    if not counted or any(found["check"] not in _CHECKS_WITHOUT_A_TICKET for found in counted):
        return True
    return host["status"] != worst(found["status"] for found in counted)  # A part is unfit without a finding.


def ticket_files(report: Report) -> dict[str, str]:
    """Map the path of each ticket in the run's folder to its host. Only an unfit host's ticket is a file."""
    stems = file_stems(report.hosts)
    names = (name for name, host in report.hosts.items() if host["status"] in UNFIT and has_ticket(host))
    return {f"{TICKETS}/{stems[name]}.txt": name for name in names}


def _when_logged(event: Mapping[str, Any]) -> str:
    count, last = event["count"] or 1, event["last_seen"] or "an unknown time"
    times = f"{count:,} times, last at {last}" if count > 1 else f"at {last}"
    return f"  logged {times}" + (", before the last boot" if event["before_boot"] else "")


def kernel_log_lines(records: Iterable[Record]) -> list[str]:
    """Quote the kernel's own lines about the host's faults. A line that several probes read is quoted once."""
    events: dict[str, Mapping[str, Any]] = {}
    gaps: dict[str, None] = {}
    for record in records:
        log: Mapping[str, Any] = record["node"].get("kernel_log") or {}
        for event in (each for kind in _LOG_EVENT_KEYS for each in log.get(kind) or ()):
            events.setdefault(event["message"], event)
        if why := log.get("unreadable") or log.get("gap"):
            gaps[f"{'It' if log['unreadable'] else 'A part of it'} could not be read: {why}."] = None
    lines = [
        line for event in list(events.values())[:_MOST_LOG_LINES] for line in (event["message"], _when_logged(event))
    ]
    if len(events) > _MOST_LOG_LINES:
        lines.append(f"... and {plural(len(events) - _MOST_LOG_LINES, 'more line')}, which report.json has.")
    return ["Kernel log:", *lines, *gaps] if lines or gaps else []


def _caveat_lines(run: RunReport, records: list[Record]) -> Iterator[str]:
    if any(record["parameters"].get("drill") for record in records):
        yield "Drill: Faults were planted on purpose, and fail as real ones do. Return no part for them."
    elif run["drill"]:
        yield "Drill: Faults were planted on other hosts of this run, and not on this one."
    if run["label"]:
        yield f"Label: {sentence(run['label'], _LONGEST_LABEL)}"
    if sources := run["sources"]:
        more = f" and {len(sources) - _MOST_SOURCES:,} earlier" if len(sources) > _MOST_SOURCES else ""
        yield f"Judged again from: {', '.join(sources[-_MOST_SOURCES:])}{more}"
    if run["partial"]:
        yield "Partial run: It was stopped before the end. What had not finished counts as untested."
    if run["check_mode"]:
        yield "Check mode: It puts no GPU under load."


def _chassis_serial_or_why_not(saved: Host, known: LastKnown) -> str:
    """For a node that told no chassis serial in this run, return the last known one, or say why there is none."""
    if known.chassis_serial:
        return f"{known.chassis_serial} (last known)"
    if known.silence:
        return f"not known: {known.silence}, and no earlier run at hand has read it"
    if not any("chassis_serial" in record["node"] and probe_ran(record) for record in saved.own_records):
        return "not read: the probe host did not run"
    return "not known (only root can read it, and not all servers tell)"


def _tray_fields(saved: Host, known: LastKnown) -> Iterator[Field]:
    if tray := saved.tray:
        yield from (("Position", position_of(tray)), ("NVLink domain", tray["domain"] or "none"))
    elif position := next((gpu["rack_position"] for gpu in known.gpus() if "rack_position" in gpu), None):
        yield "Position", f"{position} (last known)"


def _level_in_words(saved: Host) -> str | None:
    level, turn = saved.plan["level"], saved.plan["turn"]
    return f"{level}, but its load was deferred" if level and turn and turn["deferred"] else level


def _node_fields(run: RunReport, host: HostReport, saved: Host, known: LastKnown) -> Iterator[Field]:
    own: list[Mapping[str, Any]] = [host["info"] or {}, *(record["node"] for record in saved.own_records)]
    kept: list[Mapping[str, Any]] = [record["node"] for record in saved.records.values() if "from_run" in record]

    def read(key: str) -> Any:
        last_known = (f"{source[key]} (last known)" for source in kept if source.get(key))
        return next((source[key] for source in own if source.get(key)), None) or next(last_known, None)

    serial = read("chassis_serial") or _chassis_serial_or_why_not(saved, known)
    yield from (("Host", saved.name), ("Verdict", STATUS_WORDS[host["status"]]), ("Rack", host["rack"]))
    yield from _tray_fields(saved, known)
    yield from (("Server", read("product")), ("Chassis S/N", serial), ("Board S/N", read("board_serial")))
    yield from (("BIOS", read("bios_version")), ("Kernel", read("kernel")))
    yield "Driver", read("driver_version") or read("kernel_module_version")
    yield from (("CUDA", read("cuda_version")), ("Fabric Manager", read("fabric_manager_version")))
    yield "Run", f"{run['id']}, {run['started_at']} (fleetcheck.gpu {run['release']})"
    yield from (("Tested at", saved.plan["at"] if run["sources"] else None), ("Level", _level_in_words(saved)))
    if job := saved.plan["user_job"]:
        yield "Diagnosis of", sentence(job["title"], _LONGEST_LABEL)
    if (history := host["history"]) and history["runs"]:
        last = f" (the last: {history['last_run']})" if history["last_run"] else ""
        yield "Earlier runs", f"{history['runs']:,}{last}"


def _found_by_fields(records: list[Record], findings: list[Finding]) -> Iterator[Field]:
    """Name the probes that found something, except any that could not run because of a problem on the node."""
    named = {found.get("probe") for found in findings}
    for record in records:
        if record["probe"] in named and record["status"] not in ("pass", "skip") and not record["node"]["problem"]:
            describe = PROBES[record["probe"]].options.describe
            how = f" ({sentence(describe(record['parameters']), 200)})" if describe else ""
            yield "Found by", record["probe"] + how + (f", in run {record['from_run']}" if "from_run" in record else "")


def ticket_lines(report: Report, name: str) -> list[str]:
    """Return the host's ticket, which is empty if there is nothing to tell the vendor."""
    if not has_ticket(report.hosts[name]):
        return []
    host, saved, run = report.hosts[name], report.run.hosts[name], report.document["run"]
    known, records = LastKnown(saved, report.gpus_in_the_baseline.get(name, [])), list(saved.records.values())
    findings = [found for found in host["findings"] if found["status"] != "skip"]
    node_lines = list(finding_lines(found for found in findings if found["subject"]["kind"] == "node"))
    node_lines += field_lines(past_fields(saved.past, NODE, None))
    blocks = [
        list(_caveat_lines(run, records)),
        field_lines(_node_fields(run, host, saved, known)),
        ["The node:", *node_lines] if node_lines else [],
        *PartBlocks(host, saved, known).blocks(),
        *repair_blocks(report.repairs.get(name, []), host),
        kernel_log_lines(records),
        field_lines(_found_by_fields(records, findings)),
        command_lines(report, saved, findings),
    ]
    return [one_line(line) for block in blocks if block for line in ("", *block)][1:]
