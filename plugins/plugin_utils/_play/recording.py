"""A run that is being saved: from its first event to its report."""

from __future__ import annotations

import contextlib
import errno
import secrets
from collections.abc import Callable, Iterable

from ...module_utils._core.event_order import Moment, uptime_moment
from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import TASK_FAILED, problem
from ...module_utils._core.release import RELEASE
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from .._alerts.addresses import read_addresses
from .._alerts.publish import publish
from .._judge.fleet import Fleet, judge_fleet
from .._judge.pasts import attach_pasts, hosts_left_out
from .._report.document import Document
from .._report.files import STANDARD_FILES, UnwrittenFile, check_templates, describe_error, write_files
from .._report.plain_text import short_summary
from .._report.report import Report
from .._report.text import one_line
from .._runs.folder import RESULTS, RunFolder
from .._runs.past import no_past
from .._runs.run import SCHEMA, Run
from .._settings.policy import Waiver
from .._settings.variables import Variables
from .._state.samples import Samples, samples_by_host
from .._store.history import History, state_of
from .._store.settings import read_history_settings
from .memory import deduplicated, garbage_collector_paused

_LONGEST_CAUSE = 500  # An operator's template can raise anything.


def _in_the_history(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput) else f"The history cannot be used: {describe_error(error)}."


class Recording:
    def __init__(self, variables: Variables, warn: Callable[[str], None], **header: object) -> None:
        """Raises BadInput now, before any load, if the report could not be written at the end."""
        self._warn = warn
        self._templates, label = variables.paths("gpu_report_templates"), variables.get("gpu_report_label")
        check_templates(self._templates)
        self.history_settings = settings = read_history_settings(variables)
        self._addresses = [] if header.get("sources") else read_addresses(variables)
        self.folder = RunFolder(str(settings.report_dir))
        self.history = History.of(settings, warn, self.folder.path)
        self.began: Moment = {}
        self.history_is_new = bool(self.history and not self.history.has_data)
        self._history_failure: str | None = None
        if not header.get("sources"):
            self.begin_tests()
        header["release"], header["began"] = RELEASE, self.began | uptime_moment()
        header["nonce"] = secrets.token_hex(4)  # Runs in two folders can share an id, and one history.
        header = {"schema": SCHEMA, "id": self.folder.path.name, "started_at": utc_now(), "label": None, **header}
        events = [{"event": "run", "run": header | ({"label": str(label)} if label else {})}]
        self.run = Run().apply(events)
        self.failure: str | None = None  # why the finished run is not whole on the disk
        self.inventory: list[str] = []  # all of its hosts, also those that the run leaves out
        self.without_a_gpu: set[str] = set()  # those of them that the gate has left out for that
        self.fleet: set[str] = set()  # the hosts that its plays are for, before any --limit
        self.module_waivers: dict[str, list[Waiver]] = {}  # by host
        self._unsaved_because: str | None = None
        try:
            self.folder.append(events)
        except OSError as error:
            self.folder.discard()
            raise BadInput(f"gpu_report_dir ({self.folder.path.parent}) cannot be written: {error.strerror}.") from None

    def begin_tests(self) -> None:
        """Notes how much the history knows, because the tests that now begin can clear only that."""
        with contextlib.suppress(BadInput):  # The plan step refuses to go on, and modules' results become errors.
            self.began = self.history.begin() if self.history else {}

    def add(self, events: Iterable[Json]) -> None:
        if not self.run.header.get("sources"):  # Saved runs are in memory already; a smaller copy would add to that.
            events = (event if event["event"] == "past" else deduplicated(event) for event in events)
        events = list(events)
        self.folder.queue(events)
        self.run.apply(events)
        try:
            self.folder.flush()
            self._unsaved_because = None
        except OSError as error:
            self._unsaved_because = describe_error(error)
            self._warn(f"Results cannot be saved in {self.folder.path} for now: {self._unsaved_because}.")

    def give_verdicts(self) -> Fleet:
        """To the hosts of a stopped run that have results but no verdict. So the gate and the report agree."""
        with garbage_collector_paused():
            measured = samples_by_host(self.run)
            self._recall(measured)
            fleet = judge_fleet(self.run, measured=measured)
        due = [name for name, host in self.run.hosts.items() if (host.records or host.problems) and not host.verdict]
        self.add({"event": "verdict", "host": name, "verdict": fleet.verdicts[name]} for name in due)
        return fleet

    def finish(self, partial: bool) -> tuple[Document, str]:
        """The report's document, and its summary for the terminal. See `failure` afterwards."""
        with garbage_collector_paused():
            measured = samples_by_host(self.run)
            self._recall(measured)
            self.add([{"event": "end", "end": {"ended_at": utc_now(), "partial": partial}}])
            self.run.sha256 = self.folder.digest.hexdigest()
            fleet = judge_fleet(self.run, measured=measured)
            report = Report(self.run, fleet, self.folder.path)
            complaints = write_files(self.folder.path, report, self._templates)
        self.add([])  # One more try, if the disk was full.
        missing = [name for name in STANDARD_FILES if not (self.folder.path / name).is_file()]
        if missing or self._unsaved_because:
            self.failure = self._what_is_lost(missing, complaints)
        else:
            for complaint in complaints:  # of the operator's own templates
                self._warn(str(complaint))
            self.failure = None if self.run.header["check_mode"] else self._move_latest()
        with garbage_collector_paused():
            self._remember(fleet)
            self._publish([] if report.document["run"]["drill"] else self._addresses)
        new_history = self.history.path if self.history and self.history_is_new and self.run.has_new_results else None
        return report.document, short_summary(report, self.folder.path, missing, new_history)

    def _recall(self, measured: dict[str, Samples]) -> None:
        """Names the hosts that the run leaves out, and gives a past to those that no step has judged."""
        if self.run.header.get("sources"):
            return
        unjudged = [host for host in self.run.hosts.values() if not host.verdict]
        for host in unjudged:
            host.past = {**no_past(), "waivers": self.module_waivers.get(host.name, [])}
        left_out = self.fleet.difference(self.run.hosts)
        try:
            with state_of(self.history) as state:
                left_out.update(hosts_left_out(state, self.run.hosts, self.inventory))
                if unjudged:
                    attach_pasts(state, self.run, measured, self.inventory)
        except Exception as error:  # Whatever the cause, no host may pass without its past.
            self._history_failure = _in_the_history(error)
            why = problem(TASK_FAILED, self._history_failure)
            self.add({"event": "problem", "host": host.name, "problem": why} for host in unjudged if host.records)
            return
        self.add({"event": "past", "host": host.name, "past": host.past} for host in unjudged)
        if unjudged and self.run.peers:
            self.add([{"event": "peers", "peers": self.run.peers}])
        if left_out:
            self.add([{"event": "fleet", "left_out": sorted(left_out)}])

    def _remember(self, fleet: Fleet) -> None:
        if self.history and self.run.has_new_results and not (self._history_failure or self._unsaved_because):
            try:
                self.history.add_run(self.run, fleet, self.folder.path)
            except Exception as error:  # Ansible would make a mere warning of it.
                self._history_failure = f"{_in_the_history(error)} This run is saved, and a later one will take it in."
        self.failure = self.failure or self._history_failure

    def _publish(self, addresses: list[str]) -> None:
        if self.history and self.run.has_new_results and not (self._history_failure or self._unsaved_because):
            gpu_hosts = set(self.inventory) - self.without_a_gpu
            try:
                publish(self.history, self.run, self.folder.path, gpu_hosts, addresses, self._warn)
            except Exception as error:  # It must not cost the summary, or change the run's result.
                self._warn(f"fleet.prom and the notices are left to the next run: {describe_error(error)}.")

    def _what_is_lost(self, missing: list[str], complaints: list[UnwrittenFile]) -> str:
        causes = [one_line(complaint.cause)[:_LONGEST_CAUSE] for complaint in complaints]
        why = "; ".join(dict.fromkeys(filter(None, [self._unsaved_because, *causes])))
        lost = [f"the end of {RESULTS}", *missing] if self._unsaved_because else missing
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
