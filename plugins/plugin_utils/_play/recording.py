"""Saves a run's events as they arrive. At the end it writes the report, updates the history and sends the alerts."""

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

_MAX_CAUSE_LENGTH = 500  # An operator's own template can raise an error of any length.


def _history_error_message(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput) else f"The history cannot be used: {describe_error(error)}."


class Recording:
    """One run and its folder. Our callback plugin records a live run, and the playbook report a merge of saved runs."""

    def __init__(self, variables: Variables, warn: Callable[[str], None], **header: object) -> None:
        """Create the run's folder. Raises BadInput now, before any load, if the report could not be written later."""
        self._warn = warn
        self._templates, label = variables.paths("gpu_report_templates"), variables.get("gpu_report_label")
        check_templates(self._templates)
        self.history_settings = settings = read_history_settings(variables)
        self._is_from_saved_runs = bool(header.get("sources"))
        self._addresses = [] if self._is_from_saved_runs else read_addresses(variables)
        self.folder = RunFolder(str(settings.report_dir))
        self.history = History.of(settings, warn, self.folder.path)
        self.began: Moment = {}
        self.history_is_new = bool(self.history and not self.history.has_data)
        self._history_failure: str | None = None
        if not self._is_from_saved_runs:
            self.begin_tests()
        header["release"], header["began"] = RELEASE, self.began | uptime_moment()
        # This random value tells apart two runs that have the same id and share one history.
        header["nonce"] = secrets.token_hex(4)
        header = {"schema": SCHEMA, "id": self.folder.path.name, "started_at": utc_now(), "label": None, **header}
        if label:
            header["label"] = str(label)
        events = [{"event": "run", "run": header}]
        self.run = Run().apply(events)
        self.failure: str | None = None  # after finish(): an error message if something could not be written
        self.inventory: list[str] = []  # all of the inventory's hosts, including those that this run does not test
        self.without_a_gpu: set[str] = set()  # the hosts that the gate left out because they have no GPU
        self.fleet: set[str] = set()  # the hosts that the plays' patterns match, ignoring --limit
        self.module_waivers: dict[str, list[Waiver]] = {}  # by host
        self._unsaved_because: str | None = None
        try:
            self.folder.append(events)
        except OSError as error:
            self.folder.discard()
            raise BadInput(f"gpu_report_dir ({self.folder.path.parent}) cannot be written: {error.strerror}.") from None

    def begin_tests(self) -> None:
        """Note how far the history has got. The tests that begin now can clear only the faults that it holds by now."""
        # If the history cannot be read, the plan step or the module's action meets the same error and reports it.
        with contextlib.suppress(BadInput):
            self.began = self.history.begin() if self.history else {}

    def add(self, events: Iterable[Json]) -> None:
        """Apply events to the run and append them to results.jsonl. If that write fails, the next call retries it."""
        # Deduplication saves memory in a live run. Saved runs are in memory already, so there it would add a copy.
        if not self._is_from_saved_runs:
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

    @property
    def is_saved(self) -> bool:
        """Whether every event so far is in results.jsonl."""
        return not self._unsaved_because

    def give_verdicts(self) -> Fleet:
        """After Ctrl-C or a stop signal, record a verdict for each host that has results but no verdict yet."""
        with garbage_collector_paused():
            measured = samples_by_host(self.run)
            self._add_pasts_and_left_out_hosts(measured)
            fleet = judge_fleet(self.run, measured=measured)
        due = [name for name, host in self.run.hosts.items() if (host.records or host.problems) and not host.verdict]
        self.add({"event": "verdict", "host": name, "verdict": fleet.verdicts[name]} for name in due)
        return fleet

    def finish(self, partial: bool) -> tuple[Document, str]:
        """End the run and write its report. Return the report's document and its summary, and set `failure`."""
        with garbage_collector_paused():
            measured = samples_by_host(self.run)
            self._add_pasts_and_left_out_hosts(measured)
            self.add([{"event": "end", "end": {"ended_at": utc_now(), "partial": partial}}])
            self.run.sha256 = self.folder.digest.hexdigest()
            fleet = judge_fleet(self.run, measured=measured)
            report = Report(self.run, fleet, self.folder.path)
            unwritten = write_files(self.folder.path, report, self._templates)
        self.add([])  # Retry any events that a full disk kept from being saved.
        missing = [name for name in STANDARD_FILES if not (self.folder.path / name).is_file()]
        if missing or self._unsaved_because:
            self.failure = self._incomplete_report_message(missing, unwritten)
        else:
            for file in unwritten:  # All standard files exist, so these come from the operator's own templates.
                self._warn(str(file))
            self.failure = None if self.run.header["check_mode"] else self._move_latest()
        with garbage_collector_paused():
            self._add_to_history(fleet)
            self._publish([] if report.document["run"]["drill"] else self._addresses)
        new_history = self.history.path if self.history and self.history_is_new and self.run.has_new_results else None
        return report.document, short_summary(report, self.folder.path, missing, new_history)

    def _add_pasts_and_left_out_hosts(self, measured: dict[str, Samples]) -> None:
        """Look up the history of each host that has no verdict yet, and record which known hosts the run leaves out."""
        if self._is_from_saved_runs:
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
        except Exception as error:  # Whatever the cause, no host may pass if its earlier failures could not be read.
            self._history_failure = _history_error_message(error)
            failure = problem(TASK_FAILED, self._history_failure)
            self.add({"event": "problem", "host": host.name, "problem": failure} for host in unjudged if host.records)
            return
        self.add({"event": "past", "host": host.name, "past": host.past} for host in unjudged)
        if unjudged and self.run.peers:
            self.add([{"event": "peers", "peers": self.run.peers}])
        if left_out:
            self.add([{"event": "fleet", "left_out": sorted(left_out)}])

    @property
    def _belongs_in_the_history(self) -> bool:
        return self.run.has_new_results and not (self._history_failure or self._unsaved_because)

    def _add_to_history(self, fleet: Fleet) -> None:
        if self.history and self._belongs_in_the_history:
            try:
                self.history.add_run(self.run, fleet, self.folder.path)
            except Exception as error:  # If this escaped from the callback, Ansible would only warn and exit with 0.
                self._history_failure = (
                    f"{_history_error_message(error)} This run is saved, and a later one will take it in."
                )
        self.failure = self.failure or self._history_failure

    def _publish(self, addresses: list[str]) -> None:
        """Write the fleet's Prometheus metrics to fleet.prom, and send the alerts to these addresses."""
        if self.history and self._belongs_in_the_history:
            gpu_hosts = set(self.inventory) - self.without_a_gpu
            try:
                publish(self.history, self.run, self.folder.path, gpu_hosts, addresses, self._warn)
            except Exception as error:  # A failed alert must not hide the summary, or change the exit code.
                self._warn(f"fleet.prom and the notices are left to the next run: {describe_error(error)}.")

    def _incomplete_report_message(self, missing: list[str], unwritten: list[UnwrittenFile]) -> str:
        causes = [one_line(file.cause)[:_MAX_CAUSE_LENGTH] for file in unwritten]
        why = "; ".join(dict.fromkeys(filter(None, [self._unsaved_because, *causes])))
        lost = [f"the end of {RESULTS}", *missing] if self._unsaved_because else missing
        again = "" if self._unsaved_because else " Playbook report can write them from it, with gpu_report_from."
        lacks = f"{self.folder.path} lacks {', '.join(lost)}."
        return f"The report is incomplete ({why}), and 'latest' was not moved. {lacks}{again}"

    def _move_latest(self) -> str | None:
        """Point the link `latest` at this run. Return an error message if the disk is full, and only warn otherwise."""
        try:
            self.folder.make_latest()
        except OSError as error:
            message = f"The link 'latest' cannot be pointed at {self.folder.path}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return message
            self._warn(message)  # Some file systems have no symbolic links.
        return None
