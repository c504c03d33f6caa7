"""evidence/<host>.tar.gz: the files, and a manifest that says what is missing and why."""

from __future__ import annotations

import io
import json
import os
import tarfile
import time
import zlib
from pathlib import Path

from ....module_utils._core.release import RELEASE
from ....module_utils._core.units import utc_now
from ....module_utils._runner.evidence.request import EvidenceFile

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


def has_the_nodes_files(path: Path) -> bool:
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
