"""A run that is being saved: from its first event to its report."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable

from ...module_utils._core.input import BadInput, absolute
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from .._report.document import Document, make_document
from .._report.files import STANDARD_FILES, cause_of, check_templates, write_files
from .._report.plain import short_summary
from .._saved.folder import DEFAULT_DIR, RESULTS, RunFolder
from .._saved.run import SCHEMA, Run
from .._settings.variables import Variables
from .garbage import garbage_collector_paused
from .sharing import shared


class Recording:
    def __init__(self, variables: Variables, warn: Callable[[str], None], **header: object) -> None:
        """Raises BadInput now, before any load, if the report could not be written at the end."""
        self._warn = warn
        self._templates, label = variables.paths("gpu_report_templates"), variables.get("gpu_report_label")
        check_templates(self._templates)
        self.folder = RunFolder(absolute(variables.get("gpu_report_dir", DEFAULT_DIR)))
        header = {"schema": SCHEMA, "id": self.folder.path.name, "started_at": utc_now(), "label": None, **header}
        events = [{"event": "run", "run": header | ({"label": str(label)} if label else {})}]
        self.run = Run().apply(events)
        self.failure: str | None = None  # why the finished run is not whole on the disk
        self._unsaved_because: str | None = None
        try:
            self.folder.append(events)
        except OSError as error:
            self.folder.discard()
            raise BadInput(f"gpu_report_dir ({self.folder.path.parent}) cannot be written: {error.strerror}.") from None

    def add(self, events: Iterable[Json]) -> None:
        events = list(events)
        # What comes from saved runs is in memory already, so a smaller copy would only add to that.
        self.run.apply(events if self.run.header.get("sources") else map(shared, events))
        try:
            self.folder.append(events)
            self._unsaved_because = None
        except OSError as error:
            self._unsaved_because = cause_of(error)
            self._warn(f"Results cannot be saved in {self.folder.path} for now: {self._unsaved_because}.")

    def finish(self, partial: bool) -> tuple[Document, str]:
        """The report's document, and its summary for the terminal. See `failure` afterwards."""
        self.add([{"event": "end", "end": {"ended_at": utc_now(), "partial": partial}}])
        with garbage_collector_paused():
            document = make_document(self.run)
            complaints = write_files(self.folder.path, document, self._templates)
        self.add([])  # One more try, if the disk was full.
        missing = [name for name in STANDARD_FILES if not (self.folder.path / name).is_file()]
        if missing or self._unsaved_because:
            self.failure = self._what_is_lost(missing, complaints)
        else:
            for complaint in complaints:  # of the operator's own templates
                self._warn(complaint)
            self.failure = None if self.run.header["check_mode"] else self._move_latest()
        return document, short_summary(document, self.folder.path, missing)

    def _what_is_lost(self, missing: list[str], complaints: list[str]) -> str:
        causes = [complaint.rpartition(" could not be written: ")[2].rstrip(".") for complaint in complaints]
        why = "; ".join(dict.fromkeys(filter(None, [self._unsaved_because, *causes])))
        lost = [f"the end of {RESULTS}"] * bool(self._unsaved_because) + missing
        again = "" if self._unsaved_because else " Playbook report can write them from it, with gpu_report_from."
        lacks = f"{self.folder.path} lacks {', '.join(lost)}."
        return f"The report is incomplete ({why}), and 'latest' was not moved. {lacks}{again}"

    def _move_latest(self) -> str | None:
        try:
            self.folder.make_latest()
        except OSError as error:
            message = f"The link 'latest' cannot be pointed at {self.folder.path}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return message
            self._warn(message)  # Some file systems have no links.
        return None
