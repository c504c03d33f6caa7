"""`fleetcheck-gpu step`: does for a controller that comes through ClusterShell what the module gpu_node_step does.

The request is JSON on the standard input. Each part of the answer is a line of JSON after ANSWER_PREFIX.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import Problem
from ...module_utils._core.untyped import Json, from_json, to_json
from ...module_utils._runner.job import control, launch
from ...module_utils._runner.job.first_contact import first_contact
from ...module_utils._runner.job.folder import JobFolder
from ...module_utils._runner.job.packing import unpack
from ...module_utils._runner.job.plan import JobPlan
from ...module_utils._runner.journal import Journal, JournalUpdate
from ...module_utils._runtime.command_lookup import ANSWER_PREFIX
from ...module_utils._worker.bootstrap import CODE_PATH


def _collect(path: str, wait_s: float, host_root: str, validation: str) -> Json:
    """The answer can be lost with a gateway, and a call to confirm it would cost a login. So the results stay."""
    answer = control.await_results(path, wait_s, host_root, validation)
    if answer["finished"] and (folder := JobFolder.open(path)):
        folder.keep_only_results()
    return answer


def _answers(request: Json) -> Iterator[Json]:
    step = request["step"]
    # Whatever its code is now, the command can still collect and cancel a job that is under way.
    if step in ("start", "ask_node", "update_journal") and Path(CODE_PATH).parents[1].name != request["code_folder"]:
        raise BadInput("This command is of another release than the controller.")
    if step == "start":
        plan = cast(JobPlan, unpack(request["plan"])[0])
        started = launch.start(plan, {})
        yield started  # If the node dies during the wait, the controller must know that the job had begun.
        if request["wait"] and "folder" in started:
            yield _collect(started["folder"], request["wait"], plan["host_root"], plan["validation"])
    elif step == "collect":
        job = request["job"]
        yield _collect(job["folder"], request["wait"], job["host_root"], job["validation"])
    elif step == "cancel":
        stopped = control.cancel(request["host_root"], request.get("run"), request["check_mode"])
        yield {"changed": bool(stopped), "stopped": stopped, "folder": control.folder_of(request.get("job_id"))}
    elif step == "update_journal":
        Journal(request["host_root"]).update(cast(JournalUpdate, unpack(request["plan"])[0]))
        yield {"changed": False}
    else:
        yield dict(first_contact(request["host_root"]))


def run_step() -> None:
    try:
        for answer in _answers(from_json(sys.stdin.read())):
            print(ANSWER_PREFIX + to_json(answer), flush=True)
    except (Problem, PermissionError) as error:
        print(ANSWER_PREFIX + to_json({"failed": True, "msg": str(error)}))
