"""The part of a host's evidence that the saved run supplies.

evidence/<host>.tar.gz: the files, and a manifest that says what is missing and why.

MERGED: rewrite this docstring.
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
from ...module_utils._runner.evidence.request import EvidenceFile, evidence_file, left_out_file
from .._runs.folder import EVIDENCE
from .document import HostReport
from .report import Report
from .tickets.redaction import for_a_vendor, without_any_output
from .tickets.retest_options import places_of
from .tickets.ticket import ticket_files, ticket_lines


class SavedEvidence(TypedDict):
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


def saved_evidence_of(report: Report, folder: Path, names: list[str]) -> Iterator[tuple[str, SavedEvidence]]:
    """`names` are unfit hosts."""
    tickets, run = {name: folder / path for path, name in ticket_files(report).items()}, report.document["run"]
    for name in names:
        part = {"schema": report.document["schema"], "run": run, "hosts": {name: _without_secrets(report.hosts[name])}}
        case = SavedEvidence(
            run=run["id"],
            archive=str(folder / EVIDENCE / f"{tickets[name].stem}{SUFFIX}"),
            ticket=_ticket(report, name, tickets[name]),
            report=json.dumps(part) + "\n",
            places=places_of(report.run.hosts[name]),
        )
        yield name, case


def saved_items(case: SavedEvidence, most_bytes: int) -> list[EvidenceFile]:
    """They take at most three quarters of the room."""
    ticket, part = case["ticket"].encode(errors="backslashreplace"), case["report"].encode()
    too_large = "It is too large for gpu_evidence_max_size."
    return [
        evidence_file("ticket.txt", ticket[: most_bytes // 4], ([too_large] if len(ticket) > most_bytes // 4 else [])),
        evidence_file("report.json", part, [])
        if len(part) <= most_bytes // 2
        else left_out_file("report.json", too_large),
    ]


SUFFIX = ".tar.gz"
_MANIFEST = "manifest.json"


def _manifest(host: str, run: str, items: list[EvidenceFile], reached: bool) -> bytes:
    files = [
        {"file": item["file"], "state": item["state"], "why": item["why"], "bytes": len(item["content"])}
        for item in items
    ]
    about = {"host": host, "run": run, "collected_at": utc_now(), "release": RELEASE, "node_reached": reached}
    return (json.dumps({**about, "files": files}, indent=2) + "\n").encode()


def write_archive(path: Path, host: str, run: str, items: list[EvidenceFile], *, reached: bool) -> None:
    """It is whole or not there. Only its owner can read it, as a node's logs may be for root alone."""
    files = {_MANIFEST: _manifest(host, run, items, reached)}
    files |= {item["file"]: item["content"] for item in items if item["state"] != "left out"}
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(0o600, exist_ok=False)
        # Without its name, which gzip would keep in the header.
        with draft.open("wb") as file, tarfile.open("", "w|gz", file) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(f"{path.name.removesuffix(SUFFIX)}/{name}")
                member.size, member.mtime = len(content), int(time.time())
                archive.addfile(member, io.BytesIO(content))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def has_node_files(path: Path) -> bool:
    """False also where it is absent or damaged."""
    try:
        with tarfile.open(path, "r:gz") as archive:
            first = archive.next()
            manifest = first and archive.extractfile(first)
            return bool(manifest and json.load(manifest)["node_reached"])
    except PermissionError:  # It is another user's, and may well be whole.
        return True
    except (OSError, EOFError, ValueError, KeyError, TypeError, tarfile.TarError, zlib.error):
        return False
