"""A run's folder: results.jsonl as it grows, and reading it back.

The list of the report files that a run wrote, by which pruning tells them from a person's own.

MERGED: rewrite this docstring.
"""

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
from .run import SCHEMA, Run
from .schema import check_types
from .upgrade import upgrade_run, upgraded_event

RESULTS = "results.jsonl"
TICKETS, EVIDENCE = "tickets", "evidence"  # folders with a file for each unfit host
DEFAULT_DIR = "gpu-reports"


def new_run_id() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def private_mode(folder: Path) -> int:
    """For a file that may quote a site check. Its group may read it only if the folder is set up for sharing."""
    return 0o660 if folder.stat().st_mode & (stat.S_ISGID | stat.S_IWGRP) else 0o600


class RunFolder:
    def __init__(self, report_dir: str) -> None:
        """Raises BadInput if the folder cannot be written."""
        run_id = new_run_id()
        self._unsaved: deque[bytes] = deque()
        self._torn_at: int | None = None
        self.digest = hashlib.sha256()  # of all that it was given to save
        try:
            Path(report_dir).mkdir(parents=True, exist_ok=True)
            for count in itertools.count(1):
                self.path = Path(report_dir, run_id + (f"-{count}" if count > 1 else ""))
                with contextlib.suppress(FileExistsError):
                    self.path.mkdir()
                    break
            self._opener = functools.partial(os.open, mode=private_mode(self.path))
        except OSError as error:
            raise BadInput(f"gpu_report_dir ({report_dir}) cannot be written: {error.strerror}.") from None

    def queue(self, events: Iterable[Json]) -> None:
        """They are saved by the next flush."""
        self._unsaved.append(b"".join(encode(event) + b"\n" for event in events))
        self.digest.update(self._unsaved[-1])

    def append(self, events: Iterable[Json]) -> None:
        self.queue(events)
        self.flush()

    def flush(self) -> None:
        """Saves all events of a queue, or none. After an OSError they are kept, and the next call saves them first."""
        while self._unsaved:
            try:
                self._cut_torn_end()
                with open(self.path / RESULTS, "ab", opener=self._opener) as results:
                    self._torn_at = results.tell()
                    results.write(self._unsaved[0])
            except OSError:
                with contextlib.suppress(OSError):  # Some file systems need room even for this.
                    self._cut_torn_end()
                raise
            self._torn_at = None
            self._unsaved.popleft()

    def _cut_torn_end(self) -> None:
        if self._torn_at is not None:
            os.truncate(self.path / RESULTS, self._torn_at)
            self._torn_at = None

    def make_latest(self) -> None:
        link = self.path.with_name(f".latest-{self.path.name}")
        try:
            link.symlink_to(self.path.name)
            os.replace(link, self.path.with_name("latest"))
        finally:
            link.unlink(missing_ok=True)

    def discard(self) -> None:
        (self.path / RESULTS).unlink(missing_ok=True)
        self.path.rmdir()


def results_file(source: str) -> Path:
    """A run's folder, its results.jsonl, or a folder of runs, which stands for its latest."""
    path = Path(source)
    candidates = (path / RESULTS, path / "latest" / RESULTS) if path.is_dir() else (path.with_name(RESULTS),)
    found = next((candidate for candidate in candidates if path.exists() and candidate.is_file()), None)
    if path.is_file() and path.suffix == ".jsonl":
        found = path
    if found is None:
        raise BadInput(f"{source} is not a saved run: " + (f"it has no {RESULTS}." if path.exists() else "not found."))
    return found.resolve()


def _refuse(message: str) -> None:
    raise BadInput(message) from None


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=1 << 20) as file:  # A record is longer than the default buffer.
        yield from file


def _events(lines: Iterable[bytes], path: Path, on_damage: Callable[[str], None]) -> Iterator[tuple[int, Json]]:
    """With their line numbers."""
    for number, line in enumerate(lines, 1):
        try:
            if not line.isspace():
                yield number, decode(line)
        except ValueError:
            if line.endswith(b"\n"):  # Otherwise it is the last line, torn when the run was killed.
                on_damage(f"Line {number} of {path} is not JSON.")


def read_header(source: str) -> Json:
    path = results_file(source)
    try:
        _, first = next(_events(_lines(path), path, _refuse), (0, None))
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
    """With `on_damage` a damaged line is told and left out. Without it the run is refused."""
    path = results_file(source)
    header, run, digest = read_header(source), Run(), hashlib.sha256()

    def digested_lines() -> Iterator[bytes]:
        for line in _lines(path):
            digest.update(line)
            yield line

    for number, event in _events(digested_lines(), path, on_damage or _refuse):
        try:
            check_types(event)
            run.apply([upgraded_event(event, header)])
        except (BadInput, KeyError, TypeError, AttributeError) as error:
            host = f", about {event['host']}" if isinstance(event, dict) and "host" in event else ""
            why = f"the event lacks {error}." if isinstance(error, KeyError) else error
            (on_damage or _refuse)(f"{path} is damaged in line {number}{host}: {why}")
    upgrade_run(run)
    run.sha256 = digest.hexdigest()
    return run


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
