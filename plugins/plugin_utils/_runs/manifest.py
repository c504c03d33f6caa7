"""The list of the report files that a run wrote, by which pruning tells them from a person's own."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from .codec import decode, encode
from .folder import RESULTS, TICKETS

MANIFEST = ".written.json"
# What a run of format 1 wrote, which kept no list. A run that was killed has written none of them.
_FILES_WITHOUT_A_LIST = re.compile(
    r"report\.(json|txt|html)|acceptance\.html|(gpu|link|port|pair|group)s\.csv|junit\.xml|metrics\.prom|inventory\.yml"
    r"|retest\.txt|gate\.json|standing\.json"
)
_WRITING_S = 30  # Such a run wrote all the other files within this long after report.json.


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_manifest(folder: Path, names: Iterable[str]) -> None:
    """If it cannot be written, the folder only counts as a person's, which loses nothing."""
    with contextlib.suppress(OSError):
        digests = {name: _digest(folder / name) for name in names if (folder / name).is_file()}
        (folder / MANIFEST).write_bytes(encode(digests))


def _is_as_written_without_a_list(folder: Path, name: str) -> bool:
    if name == "standing.json":  # Each pruning wrote it anew.
        return True
    report, path = folder / "report.json", folder / name
    if not report.is_file() or path.stat().st_mtime > report.stat().st_mtime + _WRITING_S:
        return False
    if path.parent.name == TICKETS:
        return path.suffix == ".txt" and path.stem in _hosts_of(folder)
    return bool(_FILES_WITHOUT_A_LIST.fullmatch(name))


def _hosts_of(folder: Path) -> list[str]:
    retest = folder / "retest.txt"
    return retest.read_text(errors="replace").splitlines() if retest.is_file() else []


def holds_only_what_was_written(folder: Path) -> bool:
    """Not if a file was added or edited. Raises OSError."""
    try:
        digests = decode((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).exists() else None
    except ValueError:
        return False
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or (path.is_dir() and name != TICKETS):
            return False
        if path.is_dir() or name in (RESULTS, MANIFEST):
            continue
        if not (_is_as_written_without_a_list(folder, name) if digests is None else digests.get(name) == _digest(path)):
            return False
    return True
