"""Waits for the probes, judges the node as a playbook would, and gives the results out."""

from __future__ import annotations

import argparse
import os
import sys

from ...module_utils._core.input import BadInput
from ...module_utils._core.status import Status, worst
from ...module_utils._core.units import utc_now
from .._judge.judge import judge_fleet
from .._report.text import sentence
from .._runs.run import SCHEMA, Run
from .._state.samples import samples_by_host
from . import output
from .watching import watch


def conclude(arguments: argparse.Namespace, pid: int, pipe: int, started: float, deadline_s: float) -> Status:
    """Raises BadInput for a wrong use."""
    output.check_writable(arguments.prometheus, "--prometheus", is_a_folder=False)
    output.check_writable(arguments.save, "--save", is_a_folder=True)
    if arguments.prometheus:  # It is slow to import, so that is done while the probes run.
        import prometheus_client  # noqa: F401
    started_at, for_a_person = utc_now(), not (arguments.line or arguments.json)
    events = watch(pid, pipe, started, deadline_s, output.Progress(started) if for_a_person else lambda _events: None)
    if refusal := next((each["message"] for each in events if each["event"] == "refused"), None):
        raise BadInput(sentence(refusal))
    name = arguments.name or next((each.get("host") for each in events), None) or os.uname().nodename.partition(".")[0]
    run_id = started_at.replace("-", "").replace(":", "")
    header = {"schema": SCHEMA, "id": run_id, "started_at": started_at, "label": None, "check_mode": False}
    run = Run(header, ending={"partial": False}).apply([{"event": "target", "host": name}])
    host = run.apply(each | {"host": name} for each in events).hosts[name]
    if host.journal:  # A node that has never failed is spared these imports.
        from .._judge.recall import recall
        from .._state.state import State

        recall(State(), run, samples_by_host(run))
    verdict = judge_fleet(run).verdicts[name]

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
