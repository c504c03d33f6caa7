#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_step
short_description: Internal. A step of the roles that runs on a host
version_added: 1.2.0
author: []
description:
  - Its action plugin works out the options from the roles' variables, and gives each call a time limit.
options:
  step:
    description: What to do.
    type: str
    required: true
    choices:
      start: Start the detached job that sets the node up and runs its probes. It ends at its own deadline.
      collect: Wait for that job, and fetch its results.
      start_round: Start a node's job in one batch of the rounds between nodes.
      collect_round: Wait for that job, and keep its results for the next plan.
      update_journal: Tell a node which failures the comparison with other nodes has found or cleared.
      cancel: Stop this user's jobs.
      stop: Cancel the jobs of a run that was stopped, and collect what they had found.
      facts: Collect the fact C(gpu_info) as a validation would.
      evidence: Collect the logs and the tools' output that a vendor asks for.
      try_scheduler: Warn if the scheduler cannot be read, or does not know a node.
      look_up: Note what the scheduler says of the hosts that the history does not know.
      find_job: Ask the scheduler on which nodes a job runs or ran.
      ask_node: Ask such a host whether it has GPUs, and when it was last under load.
      reserve: Choose the nodes that may be loaded, and keep jobs off them.
      install_command: Install the command C(fleetcheck-gpu) with this host's settings.
      tell_scheduler: Carry the gate's decisions out in Slurm or Kubernetes. No command goes through a shell.
      tell_after_stop: The same, for a run that was stopped.
      repair_find: Read which nodes the gate holds.
      repair_ask: Ask a held node for its status.
      repair_evidence: Collect the evidence from a node before its first step.
      repair_reserve: Reserve the nodes that will be repaired, and note the step in their reason.
      repair_start: Have a node begin its repair step.
      repair_wait: Wait until that step has ended, or the node has booted again.
      node_repair_status: The node's answer to a status call. It also restores what a killed repair step had changed.
      node_repair_step: The node's part of starting a repair step, which a detached process then takes.
  validation:
    description: The id from the plan step. The action hands the module the plan in its place.
    type: str
  plan:
    description: The host's plan, or the request for evidence, a repair or the journal, packed.
    type: str
  code:
    description: The code that runs on the node, packed, for the steps that need more than this module.
    type: str
  job:
    description: To collect, the result of starting the job.
    type: dict
  wait:
    description: To start or to collect, the most seconds that one call waits for the job to end.
    type: int
    default: 30
  host_root:
    description: To cancel, to ask or for the journal, where the node's C(sys/) is.
    type: path
    default: /
  run:
    description: To cancel, the one run whose jobs are stopped. By default all are.
    type: str
  job_id:
    description: To cancel, a job whose folder the result should name.
    type: str
  options:
    description: For the facts, options of M(fleetcheck.gpu.gpu_facts). To install, the settings and the command's path.
    type: dict
  runtime_path:
    description: For the facts and to install, the folder of the workers' environment.
    type: str
  batch:
    description: The id of one scheduler's hosts. The action hands the module packed commands in its place.
    type: str
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Validate the nodes, which includes this step
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
"""

RETURN = r"""
validation:
  description: The id under which later steps and the callback P(fleetcheck.gpu.report#callback) find the results.
  returned: when collecting
  type: str
stopped:
  description: The processes that were stopped.
  returned: when cancelling
  type: list
  elements: int
"""

import os
from typing import cast

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._core import cache
from ..module_utils._core.problem import TASK_FAILED, Problem
from ..module_utils._core.untyped import Json
from ..module_utils._runner.job import control, launch
from ..module_utils._runner.job.first_contact import first_contact
from ..module_utils._runner.job.folder import JobFolder
from ..module_utils._runner.job.packing import pack, unpack
from ..module_utils._runner.job.plan import JobPlan
from ..module_utils._runner.journal import Journal, JournalUpdate
from ..module_utils._runner.unlogged import unlogged
from ..module_utils._runtime.command_install import CommandContent, install_command
from ..module_utils._worker import bootstrap
from ..module_utils._worker.scheduler_commands import run_batch

_STEPS = ["start", "collect", "start_round", "collect_round", "cancel", "facts", "install_command"]
_STEPS += ["try_scheduler", "reserve", "tell_scheduler", "evidence", "stop", "tell_after_stop", "look_up", "ask_node"]
_STEPS += ["repair_find", "repair_ask", "repair_evidence", "repair_reserve", "repair_start", "repair_wait"]
_STEPS += ["node_repair_status", "node_repair_step", "find_job", "update_journal"]


def _start(module: AnsibleModule, plan: JobPlan, code: Json) -> None:
    """With `wait`, a job that ends in time is collected too. If that answer is lost, the journal has the findings."""
    result = launch.start(plan, code)
    if module.params["wait"] and "folder" in result:
        result |= control.collect(
            result["folder"], module.params["wait"], plan["host_root"], plan["validation"], answer_may_be_lost=False
        )
    module.exit_json(changed=False, **result)


def _return_facts(module: AnsibleModule, code: Json) -> None:
    """Collect the GPU facts with the `code` that the controller sent. That code exits the module with the facts."""
    folder = JobFolder.create({}, code)
    try:
        bootstrap.function_under(str(folder.code), "._runner.module:return_facts_of_a_runtime")(module)
    finally:
        folder.remove()


def _collect_evidence(request: Json, code: Json) -> str:
    """Collect the files that document a fault, with the `code` that the controller sent. Return them, packed."""
    folder = JobFolder.create({}, code)
    os.environ[cache.VARIABLE] = str(folder.path)  # Collecting evidence leaves nothing on the node, not even a cache.
    try:
        collect = bootstrap.function_under(str(folder.code), "._runner.evidence.collect:collect_evidence")
        return str(collect(request, folder.path))
    finally:
        folder.remove()


def _repair(function: str, arguments: list[object], code: Json, check_mode: bool) -> str:
    """Call a function of the repair code that the controller sent. Return its answer, packed."""
    folder = JobFolder.create({}, code)
    if check_mode:
        os.environ[cache.VARIABLE] = str(folder.path)
    try:
        call = bootstrap.function_under(str(folder.code), f"._runner.repair.calls:{function}")
        return pack([call(*arguments, code, check_mode)])
    except Exception as error:  # The sent code has a class Problem of its own, which `main` would not catch.
        raise Problem(TASK_FAILED, str(error)) from None
    finally:
        folder.remove()


def _cancel(module: AnsibleModule) -> None:
    try:
        stopped = control.cancel(module.params["host_root"], module.params["run"] or None, module.check_mode)
    except PermissionError:
        module.fail_json(msg="Another user's probe is loading this node. Cancel it as that user, or with become.")
    module.exit_json(changed=bool(stopped), stopped=stopped, folder=control.folder_of(module.params["job_id"]))


def main() -> None:
    module = unlogged(AnsibleModule)(
        argument_spec={
            "step": {"type": "str", "choices": _STEPS, "required": True},
            "validation": {"type": "str"},
            "plan": {"type": "str"},
            "code": {"type": "str"},
            "job": {"type": "dict"},
            "wait": {"type": "int", "default": 30},
            "host_root": {"type": "path", "default": "/"},
            "run": {"type": "str"},
            "job_id": {"type": "str"},
            "options": {"type": "dict"},
            "runtime_path": {"type": "str"},
            "batch": {"type": "str"},
        },
        supports_check_mode=True,
    )
    params = module.params
    code = params.pop("code")  # Otherwise Ansible would send the code back, as part of the result.
    try:
        if params["step"] == "start":
            _start(module, cast(JobPlan, unpack(params["plan"])[0]), unpack(code)[0])
        elif params["step"] == "collect":
            job = params["job"]
            collected = control.collect(
                job["folder"], params["wait"], job["host_root"], job["validation"], job["answer_may_be_lost"]
            )
            module.exit_json(changed=False, **collected)
        elif params["step"] == "cancel":
            _cancel(module)
        elif params["step"] == "ask_node":
            module.exit_json(changed=False, **first_contact(params["host_root"]))
        elif params["step"] == "update_journal":
            Journal(params["host_root"]).update(cast(JournalUpdate, unpack(params.pop("plan"))[0]))
            module.exit_json(changed=False)
        elif params["step"] == "install_command":
            options = params.pop("options")
            content = cast(CommandContent, unpack(options.pop("content"))[0] | {"code": unpack(code)[0]})
            module.exit_json(**install_command(content, params["runtime_path"], module.check_mode, **options))
        elif params["step"] == "facts":
            _return_facts(module, unpack(code)[0])
        elif params["step"] == "evidence":
            module.exit_json(changed=False, files=_collect_evidence(unpack(params["plan"])[0], unpack(code)[0]))
        elif params["step"] == "node_repair_status":
            request = unpack(params["plan"])[0]
            answer = _repair("repair_status", [request["host_root"], request["id"]], unpack(code)[0], module.check_mode)
            module.exit_json(changed=False, answer=answer)
        elif params["step"] == "node_repair_step":
            answer = _repair("start_step", [unpack(params["plan"])[0]], unpack(code)[0], module.check_mode)
            module.exit_json(changed=False, answer=answer)
        else:  # The remaining steps run scheduler commands. In check mode, the controller sends only read-only ones.
            module.exit_json(changed=False, answers=pack(run_batch(unpack(params["batch"]))))
    except (Problem, PermissionError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
