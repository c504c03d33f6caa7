#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_job
short_description: Internal. Start, collect or cancel the detached job on a node
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - The job sets the node up and runs its probes. It survives a dropped connection, and ends at its own deadline.
options:
  state:
    description: What to do.
    type: str
    choices: [started, collected, cancelled]
    required: true
  plan:
    description: The host's plan, packed.
    type: str
  job:
    description: To collect, the result of starting the job.
    type: dict
  wait:
    description: To collect, the most seconds that one call waits on the node.
    type: int
    default: 30
  host_root:
    description: To cancel, where the node's C(sys/) is.
    type: path
    default: /
  run:
    description: To cancel, the one run whose jobs are stopped. By default all are.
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
journal:
  description: Events for the callback P(fleetcheck.gpu.report#callback), packed.
  returned: success
  type: str
stopped:
  description: The processes that were stopped.
  returned: when cancelling
  type: list
  elements: int
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._findings import Json
from ..module_utils._job import control
from ..module_utils._job.packing import unpack
from ..module_utils._problems import Problem


def _start(plan: Json) -> Json:
    from ..module_utils._job import launch  # It brings in every probe, which waiting and cancelling can do without.

    wanted_at = launch.wheelhouse_wanted_at(plan)
    return {"wheelhouse_wanted_at": wanted_at} if wanted_at else {"folder": launch.start(plan)}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "state": {"type": "str", "choices": ["started", "collected", "cancelled"], "required": True},
            "plan": {"type": "str"},
            "job": {"type": "dict"},
            "wait": {"type": "int", "default": 30},
            "host_root": {"type": "path", "default": "/"},
            "run": {"type": "str"},
        },
        required_if=[("state", "started", ["plan"]), ("state", "collected", ["job"])],
        supports_check_mode=True,
    )
    options = module.params
    try:
        if options["state"] == "started":
            module.exit_json(changed=False, **_start(unpack(options["plan"])[0]["plan"]))
        if options["state"] == "collected":
            module.exit_json(changed=False, **control.collect(options["job"]["folder"], options["wait"]))
        stopped = control.cancel(options["host_root"], options["run"] or None, module.check_mode)
        module.exit_json(changed=bool(stopped), stopped=stopped)
    except Problem as problem:
        module.fail_json(msg=str(problem))
    except PermissionError:
        module.fail_json(msg="Another user's probe is loading this node. Cancel it as that user, or with become.")


if __name__ == "__main__":
    main()
