"""What the command prints and writes.

fleetcheck-gpu check: waits for the verdict, and gives the results out.

MERGED: rewrite this docstring.
"""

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
from ...module_utils._core.release import RELEASE
from ...module_utils._core.units import format_duration, utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.prestart import in_running_order
from .._judge.fleet import Fleet
from .._judge.outliers import PeerCounts
from .._report.text import one_line, sentence
from .._runs.codec import encode
from .._runs.run import Host, Run, Verdict
from . import output
from .checking import ProberProcess, finish_check

_WIDTH, _LONGEST_LINE = 110, 300
_QUIET_FOR_S, _PROGRESS_EVERY_S = 3.0, 15.0


class ProgressPrinter:
    """A line for each probe, and now and then for a long one. A short check prints none."""

    def __init__(self, started: float) -> None:
        self._started, self._shown_at, self._shown = started, started, ""

    def __call__(self, events: list[Json]) -> None:
        plan, now = next((each["plan"] for each in events if each["event"] == "plan"), None), time.monotonic()
        if not plan or now - self._started < _QUIET_FOR_S:
            return
        order = [probe.name for probe in in_running_order(PROBES[name] for name in plan["probes"])]
        done = sum(each["event"] == "record" for each in events)
        if done < len(order) and (order[done] != self._shown or now - self._shown_at >= _PROGRESS_EVERY_S):
            self._shown, self._shown_at = order[done], now
            spent, expected = (format_duration(round(each)) for each in (now - self._started, plan["expected_s"]))
            print(f"{order[done]} ({done + 1} of {len(order)}), after {spent} of about {expected}", file=sys.stderr)


def as_a_line(verdict: Verdict) -> str:
    """It starts with the worst check. All users can read a node's reason, so it lacks a site check's output."""
    message = verdict["msg"].partition(BEFORE_OUTPUT)[0]
    return sentence(f"pass: {message}" if verdict["status"] == "pass" else message, _LONGEST_LINE)


def as_a_table(host: Host, verdict: Verdict) -> Iterator[str]:
    blocking = list(filter(affects_verdict, verdict["findings"]))
    yield f"{'PROBE':<13}{'STATUS':<8}TIME"
    for record in host.records.values():
        # Waivers count here, which a record's own status does not know of.
        own = [found["status"] for found in blocking if found.get("probe") == record["probe"]]
        waived = any("waived" in found and found.get("probe") == record["probe"] for found in verdict["findings"])
        status = worst(own) if own else "waived" if waived else record["status"]
        yield f"{record['probe']:<13}{status:<8}{record['duration_s']:.2f} s"
    for finding in blocking:
        yield ""
        yield f"{finding['status'].upper()}  {one_line(check_and_subject(finding))}"
        for text in (finding["message"], f"Next: {finding['action']}"):
            yield from textwrap.wrap(sentence(text), _WIDTH, initial_indent="  ", subsequent_indent="  ")
    yield ""
    level = f" at the level {host.plan['level']}" if host.plan["level"] else ""  # The deadline may precede the plan.
    yield one_line(f"{host.name}: {verdict['status']}{level}. {'' if blocking else verdict['msg']}").rstrip()


def as_json(host: Host, verdict: Verdict) -> str:
    return encode(
        {"host": host.name, "level": host.plan["level"], **verdict, "info": host.info, "probes": host.records}
    ).decode()


def check_writable(path: str | None, option: str, is_a_folder: bool) -> None:
    """Before an hour's load, and not after it."""
    if not path:
        return
    folder = Path(absolute_path(path)) if is_a_folder else Path(absolute_path(path)).parent
    while is_a_folder and not folder.exists():
        folder = folder.parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (not is_a_folder and os.path.isdir(path)):
        raise BadInput(f"{option} {path} cannot be written: {folder} must be a folder that this user can write to.")


def write_metrics(path: str, run: Run, verdict: Verdict) -> None:
    from .._report.atomic import write_atomically
    from .._report.prometheus import render_metrics
    from .._report.report import Report
    from .._state.samples import samples_by_host

    fleet = Fleet(dict.fromkeys(run.hosts, verdict), [], [], None, samples_by_host(run), {}, PeerCounts(dict))
    write_atomically(Path(absolute_path(path)), render_metrics(Report(run, fleet)))


def save_run(report_dir: str, run: Run, host: Host) -> None:
    """Without its verdict, so that the playbook report judges the node beside the others."""
    from .._runs.folder import RunFolder

    folder = RunFolder(absolute_path(report_dir))
    run.header |= {"id": folder.path.name, "nonce": os.urandom(4).hex()}  # The metrics name the same run.
    run.header["release"] = RELEASE
    ending = {"ended_at": utc_now(), "partial": run.partial}
    folder.append([{"event": "run", "run": run.header}, *host.events(), {"event": "end", "end": ending}])
    folder.make_latest()


def conclude(arguments: argparse.Namespace, prober: ProberProcess) -> Status:
    """Raises BadInput for a wrong use."""
    output.check_writable(arguments.prometheus, "--prometheus", is_a_folder=False)
    output.check_writable(arguments.save, "--save", is_a_folder=True)
    if arguments.prometheus:  # It is slow to import, so that is done while the probes run.
        import prometheus_client  # noqa: F401
    if arguments.line or arguments.json:
        run, host, verdict = finish_check(prober, arguments.name)
    else:
        run, host, verdict = finish_check(prober, arguments.name, output.ProgressPrinter(prober.started))

    if arguments.line:
        print(output.as_a_line(verdict))
    elif arguments.json:
        print(output.as_json(host, verdict))
    else:
        print(*output.as_a_table(host, verdict), sep="\n")
    sys.stdout.flush()
    for note in host.plan["notes"]:
        print(f"fleetcheck-gpu: {sentence(note)}", file=sys.stderr)
    try:
        if arguments.save:
            output.save_run(arguments.save, run, host)
        if arguments.prometheus:
            output.write_metrics(arguments.prometheus, run, verdict)
    except (OSError, BadInput) as error:  # A GPU that has failed must still exit with 1.
        print(f"fleetcheck-gpu: The results cannot be written: {error}", file=sys.stderr)
        return worst([verdict["status"], "error"])
    return verdict["status"]
