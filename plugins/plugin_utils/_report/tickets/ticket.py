"""A host's ticket for its vendor. The page shows the same text.

The names of a run's files for single hosts, such as tickets/<host>.txt.

The kernel's own lines about a host's faults.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ....module_utils._core.finding import UNFIT, Finding
from ....module_utils._core.record import Record
from ....module_utils._core.subject import NODE
from ....module_utils._core.units import plural
from ....module_utils._probes.catalog import PROBES
from ..._runs.folder import TICKETS
from ..._runs.run import Host
from ..document import HostReport, RunReport
from ..report import Report
from ..text import STATUS_WORDS, one_line, sentence
from .commands import command_lines
from .fields import Field, field_lines, finding_lines, past_fields
from .parts import LastKnown, Parts

_ORDINARY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_MOST_KEPT = 60


def _escaped(name: str) -> str:
    """No ordinary name has a plus sign, and the digest keeps the others apart."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub('^-|[^A-Za-z0-9-]', '_', name[:_MOST_KEPT])}+{digest}"


def file_stems(names: Collection[str]) -> dict[str, str]:
    """By host name. They differ even where the file system ignores case."""
    alike = Counter(name.lower() for name in names)

    def is_safe(name: str) -> bool:
        return bool(_ORDINARY.fullmatch(name)) and (name == name.lower() or alike[name.lower()] == 1)

    return {name: name if is_safe(name) else _escaped(name) for name in names}


def ticket_files(report: Report) -> dict[str, str]:
    """Each unfit host, by its ticket's path in the run's folder."""
    stems = file_stems(report.hosts)
    return {f"{TICKETS}/{stems[name]}.txt": name for name, host in report.hosts.items() if host["status"] in UNFIT}


_KINDS = ("events", "switch_events", "other_switch_events", "notices", "host_events")
_MOST_LINES = 50


def _when(event: Mapping[str, Any]) -> str:
    count, last = event["count"] or 1, event["last_seen"] or "an unknown time"
    times = f"{count:,} times, last at {last}" if count > 1 else f"at {last}"
    return f"  logged {times}" + (", before the last boot" if event["before_boot"] else "")


def kernel_log_lines(records: Iterable[Record]) -> list[str]:
    """A record keeps the last line of each Xid code on each device. Several probes may have read the same one."""
    events: dict[str, Mapping[str, Any]] = {}
    gaps: dict[str, None] = {}
    for record in records:
        log: Mapping[str, Any] = record["node"].get("kernel_log") or {}
        for event in (each for kind in _KINDS for each in log.get(kind) or ()):
            events.setdefault(event["message"], event)
        if why := log.get("unreadable") or log.get("gap"):
            gaps[f"{'It' if log['unreadable'] else 'A part of it'} could not be read: {why}."] = None
    lines = [line for event in list(events.values())[:_MOST_LINES] for line in (event["message"], _when(event))]
    if len(events) > _MOST_LINES:
        lines.append(f"... and {plural(len(events) - _MOST_LINES, 'more line')}, which report.json has.")
    return ["Kernel log:", *lines, *gaps] if lines or gaps else []


_MOST_SOURCES = 5
_LONGEST_LABEL = 500


def _notices(run: RunReport, records: list[Record]) -> Iterator[str]:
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


def _about_node(run: RunReport, host: HostReport, saved: Host, known: LastKnown) -> Iterator[Field]:
    sources: list[Mapping[str, Any]] = [host["info"] or {}, *(record["node"] for record in saved.records.values())]

    def read(key: str) -> Any:
        return next((source[key] for source in sources if source.get(key)), None)

    if not (serial := read("chassis_serial")):
        earlier = known.chassis_serial
        serial = f"{earlier} (last known)" if earlier else "not known (only root can read it, and not all servers tell)"
    yield from (("Host", saved.name), ("Verdict", STATUS_WORDS[host["status"]]), ("Rack", host["rack"]))
    yield from (("Server", read("product")), ("Chassis S/N", serial), ("Board S/N", read("board_serial")))
    yield from (("BIOS", read("bios_version")), ("Kernel", read("kernel")))
    yield "Driver", read("driver_version") or read("kernel_module_version")
    yield from (("CUDA", read("cuda_version")), ("Fabric Manager", read("fabric_manager_version")))
    yield "Run", f"{run['id']}, {run['started_at']} (fleetcheck.gpu {run['release']})"
    yield from (("Tested at", saved.plan["at"] if run["sources"] else None), ("Level", host["level"]))
    if (history := host["history"]) and history["runs"]:
        yield (
            "Earlier runs",
            f"{history['runs']:,}" + (f" (the last: {history['last_run']})" if history["last_run"] else ""),
        )


def _found_by(records: list[Record], findings: list[Finding]) -> Iterator[Field]:
    """Only the probes that found something. A fault of the node stops every probe, and is named once."""
    named = {found.get("probe") for found in findings}
    for record in records:
        if record["probe"] in named and record["status"] not in ("pass", "skip") and not record["node"]["problem"]:
            describe = PROBES[record["probe"]].describe
            how = f" ({sentence(describe(record['parameters']), 200)})" if describe else ""
            yield "Found by", record["probe"] + how + (f", in run {record['from_run']}" if "from_run" in record else "")


def ticket_lines(report: Report, name: str) -> list[str]:
    host, saved, run = report.hosts[name], report.run.hosts[name], report.document["run"]
    known, records = LastKnown(saved, report.gpus_in_the_baseline.get(name, [])), list(saved.records.values())
    findings = [found for found in host["findings"] if found["status"] != "skip"]
    of_the_node = list(finding_lines(found for found in findings if found["subject"]["kind"] == "node"))
    of_the_node += field_lines(past_fields(saved.past, NODE, None))
    blocks = [
        list(_notices(run, records)),
        field_lines(_about_node(run, host, saved, known)),
        ["The node:", *of_the_node] if of_the_node else [],
        *Parts(host, records, saved.past, known).blocks(),
        kernel_log_lines(records),
        field_lines(_found_by(records, findings)),
        command_lines(report, saved, findings),
    ]
    return [one_line(line) for block in blocks if block for line in ("", *block)][1:]
