"""The output of `fleetcheck-gpu check` and `diagnose`: progress, the result, and the files that they write."""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

from ...module_utils._core.finding import BEFORE_OUTPUT, Status, affects_verdict, check_and_subject, worst
from ...module_utils._core.input import BadInput, absolute_path
from ...module_utils._core.record import Record
from ...module_utils._core.release import RELEASE
from ...module_utils._core.units import format_duration, utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.prestart import in_running_order
from .._judge.fleet import Fleet
from .._judge.outliers import PeerCounts
from .._report.job import JobReport, job_lines, job_report
from .._report.text import one_line, sentence
from .._runs.codec import encode
from .._runs.run import Host, Run, Verdict
from .checking import ProberProcess, finish_check, first_event

_WIDTH, _LONGEST_LINE = 110, 300
_QUIET_FOR_S, _PROGRESS_EVERY_S = 3.0, 15.0


class _ProgressPrinter:
    """Prints a line when a probe starts, and again now and then while it runs. A short check prints nothing."""

    def __init__(self, started: float) -> None:
        self._started, self._printed_at, self._printed_probe = started, started, ""

    def __call__(self, events: list[Json]) -> None:
        plan_event, now = first_event(events, "plan"), time.monotonic()
        if not plan_event or now - self._started < _QUIET_FOR_S:
            return
        plan = plan_event["plan"]
        names = [probe.name for probe in in_running_order(PROBES[name] for name in plan["probes"])]
        done = sum(event["event"] == "record" for event in events)
        if done >= len(names):
            return
        running = names[done]
        if running != self._printed_probe or now - self._printed_at >= _PROGRESS_EVERY_S:
            self._printed_probe, self._printed_at = running, now
            spent, expected = format_duration(round(now - self._started)), format_duration(round(plan["expected_s"]))
            print(f"{running} ({done + 1} of {len(names)}), after {spent} of about {expected}", file=sys.stderr)


def _format_line(verdict: Verdict) -> str:
    """Return the verdict as one line, which starts with the name of the worst check.

    The output of a site check (a command that the site has added) is left out. The line may become a node's drain
    reason, which all users can read.
    """
    message = verdict["msg"].partition(BEFORE_OUTPUT)[0]
    return sentence(f"pass: {message}" if verdict["status"] == "pass" else message, _LONGEST_LINE)


def _status_after_waivers(record: Record, verdict: Verdict) -> str:
    """Return a probe's status for the table. The record's own status does not take waivers into account."""
    findings = [finding for finding in verdict["findings"] if finding.get("probe") == record["probe"]]
    if statuses := [finding["status"] for finding in findings if affects_verdict(finding)]:
        return worst(statuses)
    if any("waived" in finding for finding in findings):
        return "waived"
    return record["status"]


def _format_table(host: Host, verdict: Verdict) -> Iterator[str]:
    yield f"{'PROBE':<13}{'STATUS':<8}TIME"
    for record in host.records.values():
        yield f"{record['probe']:<13}{_status_after_waivers(record, verdict):<8}{record['duration_s']:.2f} s"
    findings = list(filter(affects_verdict, verdict["findings"]))
    for finding in findings:
        yield ""
        yield f"{finding['status'].upper()}  {one_line(check_and_subject(finding))}"
        for text in (finding["message"], f"Next: {finding['action']}"):
            yield from textwrap.wrap(sentence(text), _WIDTH, initial_indent="  ", subsequent_indent="  ")
    yield ""
    summary = f"{host.name}: {verdict['status']}"
    if host.plan["level"]:  # The level is unknown if the deadline came before the settings were read.
        summary += f" at the level {host.plan['level']}"
    summary += "." if findings else f". {verdict['msg']}"
    yield one_line(summary).rstrip()


def _format_json(host: Host, verdict: Verdict, job: JobReport | None) -> str:
    result = {"host": host.name, "level": host.plan["level"], **verdict, "info": host.info, "probes": host.records}
    return encode({"job": job, **result} if job else result).decode()


def _require_writable(path: str | None, option: str, is_a_folder: bool) -> None:
    """Raise BadInput now if `path` cannot be written, so that the user does not find out after an hour's load."""
    if not path:
        return
    if is_a_folder:
        folder = Path(absolute_path(path))
        while not folder.exists():  # Missing folders will be created.
            folder = folder.parent
    else:
        folder = Path(absolute_path(path)).parent
    is_blocked_by_a_folder = not is_a_folder and os.path.isdir(path)
    if is_blocked_by_a_folder or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise BadInput(f"{option} {path} cannot be written: {folder} must be a folder that this user can write to.")


def _write_metrics(path: str, run: Run, verdict: Verdict) -> None:
    from .._report.atomic import write_atomically
    from .._report.prometheus import render_metrics
    from .._report.report import Report
    from .._state.samples import samples_by_host

    fleet = Fleet(dict.fromkeys(run.hosts, verdict), [], [], None, samples_by_host(run), {}, PeerCounts(dict))
    write_atomically(Path(absolute_path(path)), render_metrics(Report(run, fleet)))


def _save_run(report_dir: str, run: Run, host: Host) -> None:
    """Save the results as a run, without the verdict. The playbook report then judges them beside other nodes'."""
    from .._runs.folder import RunFolder

    folder = RunFolder(absolute_path(report_dir))
    run.header |= {"id": folder.path.name, "nonce": os.urandom(4).hex()}  # --prometheus writes this id too.
    run.header["release"] = RELEASE
    ending = {"ended_at": utc_now(), "partial": run.partial}
    folder.append([{"event": "run", "run": run.header}, *host.events(), {"event": "end", "end": ending}])
    folder.make_latest()


def report_check(arguments: argparse.Namespace, prober: ProberProcess) -> Status:
    """Wait for the verdict, print and save the results, and return the status. Raises BadInput for a wrong use."""
    _require_writable(arguments.prometheus, "--prometheus", is_a_folder=False)
    _require_writable(arguments.save, "--save", is_a_folder=True)
    if arguments.prometheus:  # prometheus_client is slow to import, so import it while the probes run.
        import prometheus_client  # noqa: F401
    if arguments.line or arguments.json:
        run, host, verdict, diagnosis = finish_check(prober, arguments.name)
    else:
        run, host, verdict, diagnosis = finish_check(prober, arguments.name, _ProgressPrinter(prober.started))

    job = job_report(run, diagnosis) if diagnosis else None
    if arguments.line:
        print(_format_line(verdict))
    elif arguments.json:
        print(_format_json(host, verdict, job))
    else:
        print(*_format_table(host, verdict), sep="\n")
        if job:
            print("", *job_lines(job), sep="\n")
    sys.stdout.flush()
    for note in host.plan["notes"]:
        print(f"fleetcheck-gpu: {sentence(note)}", file=sys.stderr)
    try:
        if arguments.save:
            _save_run(arguments.save, run, host)
        if arguments.prometheus:
            _write_metrics(arguments.prometheus, run, verdict)
    except (OSError, BadInput) as error:  # Exit with `error`, unless the verdict is `fail`, which must not be hidden.
        print(f"fleetcheck-gpu: The results cannot be written: {error}", file=sys.stderr)
        return worst([verdict["status"], "error"])
    return verdict["status"]
