"""Writes evidence/<host>.tar.gz, the archive that goes to a vendor with an unfit host's ticket.

An archive holds the files collected from the node, the ticket, the host's part of report.json, and a manifest that
says which files are missing and why.
"""

from __future__ import annotations

import io
import json
import os
import tarfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from ...module_utils._core.release import RELEASE
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._runner.evidence.request import EvidenceFile, evidence_file, left_out_file, node_files_for
from .._runs.folder import EVIDENCE
from .document import HostReport
from .report import Report
from .tickets.redaction import for_a_vendor, without_any_output
from .tickets.retest_options import node_paths_of
from .tickets.ticket import ticket_files, ticket_lines

_SUFFIX = ".tar.gz"
_MANIFEST = "manifest.json"


class SavedEvidence(TypedDict):
    """The part of a host's evidence that comes from the saved run and not from the node."""

    run: str
    archive: str  # the path of the archive
    ticket: str
    report: str  # the host's part of report.json, as JSON text
    node_files: list[str]  # the files that the node should give, going by its GPUs' vendors in the run
    places: Json  # the paths at which the run found the node's Python, sys/ and kernel log


def _ticket_text(report: Report, name: str, saved: Path) -> str:
    """Return the ticket's saved file, which an operator may have added to. If it is unreadable, make the text again."""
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


def saved_evidence_of(report: Report, folder: Path, names: list[str]) -> Iterator[tuple[str, SavedEvidence]]:
    """Yield each named host with the evidence from the saved run. Each must be one of `ticket_files`."""
    tickets = {name: folder / path for path, name in ticket_files(report).items()}
    run = report.document["run"]
    for name in names:
        part = {"schema": report.document["schema"], "run": run, "hosts": {name: _without_secrets(report.hosts[name])}}
        info = report.run.hosts[name].info
        evidence = SavedEvidence(
            run=run["id"],
            archive=str(folder / EVIDENCE / f"{tickets[name].stem}{_SUFFIX}"),
            ticket=_ticket_text(report, name, tickets[name]),
            report=json.dumps(part) + "\n",
            node_files=node_files_for({gpu["vendor"] for gpu in info["gpus"]} if info else ()),
            places=node_paths_of(report.run.hosts[name]),
        )
        yield name, evidence


def saved_items(evidence: SavedEvidence, most_bytes: int) -> list[EvidenceFile]:
    """Return the ticket and the report as files. The ticket may take a quarter of `most_bytes`, the report half."""
    too_large = "It is too large for gpu_evidence_max_size."
    ticket, ticket_limit = evidence["ticket"].encode(errors="backslashreplace"), most_bytes // 4
    ticket_file = evidence_file("ticket.txt", ticket[:ticket_limit], [too_large] if len(ticket) > ticket_limit else [])
    report = evidence["report"].encode()
    if len(report) > most_bytes // 2:
        return [ticket_file, left_out_file("report.json", too_large)]
    return [ticket_file, evidence_file("report.json", report, [])]


def _manifest(host: str, run: str, items: list[EvidenceFile], reached: bool) -> bytes:
    files = [
        {"file": item["file"], "state": item["state"], "why": item["why"], "bytes": len(item["content"])}
        for item in items
    ]
    about = {"host": host, "run": run, "collected_at": utc_now(), "release": RELEASE, "node_reached": reached}
    return (json.dumps({**about, "files": files}, indent=2) + "\n").encode()


def write_archive(path: Path, host: str, run: str, items: list[EvidenceFile], *, reached: bool) -> None:
    """Write the archive atomically. Only its owner can read it, as a node's logs may be meant for root alone."""
    files = {_MANIFEST: _manifest(host, run, items, reached)}
    files |= {item["file"]: item["content"] for item in items if item["state"] != "left out"}
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(0o600, exist_ok=False)
        # The empty name keeps the temporary file's name out of the gzip header.
        with draft.open("wb") as file, tarfile.open("", "w|gz", file) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(f"{path.name.removesuffix(_SUFFIX)}/{name}")
                member.size, member.mtime = len(content), int(time.time())
                archive.addfile(member, io.BytesIO(content))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def has_node_files(path: Path) -> bool:
    """Tell whether the archive holds files from the node. A missing or damaged archive holds none."""
    try:
        with tarfile.open(path, "r:gz") as archive:
            first = archive.next()
            manifest = first and archive.extractfile(first)
            return bool(manifest and json.load(manifest)["node_reached"])
    except PermissionError:  # Another user wrote the archive, so assume that it is complete.
        return True
    except (OSError, EOFError, ValueError, KeyError, TypeError, tarfile.TarError, zlib.error):
        return False
