"""The part of a host's evidence that the saved run supplies."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from ....module_utils._core.untyped import Json
from ....module_utils._runner.evidence.request import EvidenceFile, evidence_file, left_out_file
from ..._runs.folder import EVIDENCE
from ..document import HostReport
from ..report import Report
from ..tickets.files import ticket_files
from ..tickets.retrial import places_of
from ..tickets.ticket import ticket_lines
from ..tickets.withheld import for_a_vendor, without_any_output
from .archive import SUFFIX


class Case(TypedDict):
    run: str
    archive: str  # its path
    ticket: str
    report: str  # as JSON
    places: Json  # where the run read the node's sys/ and its kernel log


def _ticket(report: Report, name: str, saved: Path) -> str:
    """The saved one may have been added to. Where there is none, it is written anew."""
    try:
        return saved.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return "".join(line + "\n" for line in ticket_lines(report, name))


def _without_secrets(host: HostReport) -> object:
    records = {
        key: {**record, "parameters": for_a_vendor(record.get("parameters") or {})[0]}
        for key, record in host["probes"].items()
    }
    return without_any_output({**host, "probes": records})


def cases_of(report: Report, folder: Path, names: list[str]) -> Iterator[tuple[str, Case]]:
    """`names` are unfit hosts."""
    tickets, run = {name: folder / path for path, name in ticket_files(report).items()}, report.document["run"]
    for name in names:
        part = {"schema": report.document["schema"], "run": run, "hosts": {name: _without_secrets(report.hosts[name])}}
        case = Case(
            run=run["id"],
            archive=str(folder / EVIDENCE / f"{tickets[name].stem}{SUFFIX}"),
            ticket=_ticket(report, name, tickets[name]),
            report=json.dumps(part) + "\n",
            places=places_of(report.run.hosts[name]),
        )
        yield name, case


def saved_items(case: Case, most_bytes: int) -> list[EvidenceFile]:
    """They take at most three quarters of the room."""
    ticket, part = case["ticket"].encode(errors="backslashreplace"), case["report"].encode()
    too_large = "It is too large for gpu_evidence_max_size."
    return [
        evidence_file("ticket.txt", ticket[: most_bytes // 4], ([too_large] if len(ticket) > most_bytes // 4 else [])),
        evidence_file("report.json", part, [])
        if len(part) <= most_bytes // 2
        else left_out_file("report.json", too_large),
    ]
