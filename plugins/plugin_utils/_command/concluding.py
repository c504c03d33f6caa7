"""fleetcheck-gpu check: waits for the verdict, and gives the results out."""

from __future__ import annotations

import argparse
import sys

from ...module_utils._core.finding import Status, worst
from ...module_utils._core.input import BadInput
from .._report.text import sentence
from . import output
from .checking import Prober, finish_check


def conclude(arguments: argparse.Namespace, prober: Prober) -> Status:
    """Raises BadInput for a wrong use."""
    output.check_writable(arguments.prometheus, "--prometheus", is_a_folder=False)
    output.check_writable(arguments.save, "--save", is_a_folder=True)
    if arguments.prometheus:  # It is slow to import, so that is done while the probes run.
        import prometheus_client  # noqa: F401
    if arguments.line or arguments.json:
        run, host, verdict = finish_check(prober, arguments.name)
    else:
        run, host, verdict = finish_check(prober, arguments.name, output.Progress(prober.started))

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
