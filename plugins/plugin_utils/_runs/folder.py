"""A run's folder: writing results.jsonl while the run goes on, reading it back, and listing the report's files."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import Json
from .codec import decode, encode
from .migrate import migrate_run, migrated_event
from .run import SCHEMA, Run
from .schema import check_types

RESULTS = "results.jsonl"
TICKETS, EVIDENCE = "tickets", "evidence"  # subfolders with a file for each unfit host
# Lists the report's files with their digests. When old runs are deleted, a folder that differs from this list is kept.
MANIFEST = ".written.json"
DEFAULT_DIR = "gpu-reports"
# A run that was saved in format 1, by an older release, has no manifest. It wrote these files, all within
# _FORMAT_1_WRITING_S seconds after report.json.
_FORMAT_1_FILES = re.compile(
    r"report\.(json|txt|html)|acceptance\.html|(gpu|link|port|pair|group)s\.csv|junit\.xml|metrics\.prom|inventory\.yml"
    r"|retest\.txt|gate\.json|standing\.json"
)
_FORMAT_1_WRITING_S = 30


def new_run_id() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def private_mode(folder: Path) -> int:
    """Return the mode for a file that may hold secrets. The group gets access only in a folder that it shares."""
    return 0o660 if folder.stat().st_mode & (stat.S_ISGID | stat.S_IWGRP) else 0o600


class RunFolder:
    """A new run's folder, and the writer of its results.jsonl."""

    def __init__(self, report_dir: str) -> None:
        """Create the folder. Raises BadInput if `report_dir` cannot be written."""
        run_id = new_run_id()
        self._unsaved: deque[bytes] = deque()
        # The size to truncate results.jsonl to if a write fails. None unless a write is running or must still be
        # undone.
        self._size_before_write: int | None = None
        self.digest = hashlib.sha256()  # the digest of every event that has been queued
        try:
            Path(report_dir).mkdir(parents=True, exist_ok=True)
            for attempt in itertools.count(1):  # Another run may have started in the same second.
                self.path = Path(report_dir, run_id if attempt == 1 else f"{run_id}-{attempt}")
                with contextlib.suppress(FileExistsError):
                    self.path.mkdir()
                    break
            self._opener = functools.partial(os.open, mode=private_mode(self.path))
        except OSError as error:
            raise BadInput(f"gpu_report_dir ({report_dir}) cannot be written: {error.strerror}.") from None

    def queue(self, events: Iterable[Json]) -> None:
        """Queue the events as one batch, for the next `flush` to save."""
        self._unsaved.append(b"".join(encode(event) + b"\n" for event in events))
        self.digest.update(self._unsaved[-1])

    def append(self, events: Iterable[Json]) -> None:
        self.queue(events)
        self.flush()

    def flush(self) -> None:
        """Save each queued batch, whole or not at all. After an OSError the batch stays queued for the next call."""
        while self._unsaved:
            try:
                self._undo_failed_write()
                with open(self.path / RESULTS, "ab", opener=self._opener) as results:
                    self._size_before_write = results.tell()
                    results.write(self._unsaved[0])
            except OSError:
                with contextlib.suppress(OSError):  # Some full file systems cannot even truncate a file.
                    self._undo_failed_write()
                raise
            self._size_before_write = None
            self._unsaved.popleft()

    def _undo_failed_write(self) -> None:
        if self._size_before_write is not None:
            os.truncate(self.path / RESULTS, self._size_before_write)
            self._size_before_write = None

    def make_latest(self) -> None:
        """Point the link `latest` at this folder, in one atomic step."""
        link = self.path.with_name(f".latest-{self.path.name}")
        try:
            link.symlink_to(self.path.name)
            os.replace(link, self.path.with_name("latest"))
        finally:
            link.unlink(missing_ok=True)

    def discard(self) -> None:
        (self.path / RESULTS).unlink(missing_ok=True)
        self.path.rmdir()


# Reading a saved run.


def results_file(source: str) -> Path:
    """Return the path of a run's results.jsonl.

    `source` is the run's folder, a file in that folder, or a folder of runs, which stands for its latest run.
    """
    path = Path(source)
    if not path.exists():
        raise BadInput(f"{source} is not a saved run: not found.")
    if path.is_dir():
        candidates = [path / RESULTS, path / "latest" / RESULTS]
    elif path.is_file() and path.suffix == ".jsonl":
        candidates = [path]
    else:
        candidates = [path.with_name(RESULTS)]
    for candidate in candidates:
        if candidate.is_file():
            return candidate.resolve()
    raise BadInput(f"{source} is not a saved run: it has no {RESULTS}.")


def _refuse(message: str) -> None:
    raise BadInput(message) from None


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=1 << 20) as file:  # One record's line is longer than the default buffer.
        yield from file


def _numbered_events(
    lines: Iterable[bytes], path: Path, on_damage: Callable[[str], None]
) -> Iterator[tuple[int, Json]]:
    for number, line in enumerate(lines, 1):
        try:
            if not line.isspace():
                yield number, decode(line)
        except ValueError:
            if line.endswith(b"\n"):  # A last line with no newline is no damage: the run was killed while writing it.
                on_damage(f"Line {number} of {path} is not JSON.")


def read_header(source: str) -> Json:
    """Return the run's header, which is its first event, without reading the rest. Raises BadInput."""
    path = results_file(source)
    try:
        _, first = next(_numbered_events(_lines(path), path, _refuse), (0, None))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(first, dict) or first.get("event") != "run":
        raise BadInput(f"{path} is not a saved run: its first line does not describe one.")
    if not (isinstance(first.get("run"), dict) and isinstance(first["run"].get("schema"), int)):
        raise BadInput(f"{path} is damaged: the schema in its first line is not a number.")
    if first["run"]["schema"] > SCHEMA:
        raise BadInput(f"{path} has format {first['run']['schema']}; this release reads up to {SCHEMA}. Upgrade it.")
    return dict(first["run"])


def load_run(source: str, on_damage: Callable[[str], None] | None = None) -> Run:
    """Load a saved run in today's format. A damaged line raises BadInput, or is reported to `on_damage` and skipped."""
    path, on_damage = results_file(source), on_damage or _refuse
    header, run, digest = read_header(source), Run(), hashlib.sha256()

    def digested_lines() -> Iterator[bytes]:
        for line in _lines(path):
            digest.update(line)
            yield line

    for number, event in _numbered_events(digested_lines(), path, on_damage):
        try:
            check_types(event)
            run.apply([migrated_event(event, header)])
        except (BadInput, KeyError, TypeError, AttributeError) as error:
            host = f", about {event['host']}" if isinstance(event, dict) and "host" in event else ""
            reason = f"the event lacks {error}." if isinstance(error, KeyError) else error
            on_damage(f"{path} is damaged in line {number}{host}: {reason}")
    migrate_run(run)
    run.sha256 = digest.hexdigest()
    return run


# The manifest. Before an old run is deleted, it shows whether a person has added or edited a file in the run's folder.


def _file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_manifest(folder: Path, names: Iterable[str]) -> None:
    """Save the digests of the report's files. An error is ignored: at worst, the folder is never deleted as old."""
    with contextlib.suppress(OSError):
        digests = {name: _file_digest(folder / name) for name in names if (folder / name).is_file()}
        (folder / MANIFEST).write_bytes(encode(digests))


def holds_only_what_was_written(folder: Path) -> bool:
    """Return whether nobody has added a file to the run's folder or edited one. Raises OSError."""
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
        is_untouched = _format_1_wrote(folder, name) if digests is None else digests.get(name) == _file_digest(path)
        if not is_untouched:
            return False
    return True


def _format_1_wrote(folder: Path, name: str) -> bool:
    """For a folder with no manifest, judge by the file's name and time whether the run wrote it."""
    # Older releases rewrote this file whenever they deleted old runs, so its time says nothing.
    if name == "standing.json":
        return True
    report, path = folder / "report.json", folder / name
    if not report.is_file() or path.stat().st_mtime > report.stat().st_mtime + _FORMAT_1_WRITING_S:
        return False
    if path.parent.name == TICKETS:
        return path.suffix == ".txt" and path.stem in _hosts_to_retest(folder)
    return bool(_FORMAT_1_FILES.fullmatch(name))


def _hosts_to_retest(folder: Path) -> list[str]:
    retest = folder / "retest.txt"
    return retest.read_text(errors="replace").splitlines() if retest.is_file() else []
