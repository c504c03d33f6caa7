#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_scheduler
short_description: Internal. Carry the gate's decisions out in Slurm or Kubernetes
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Reads the nodes' states, changes those that differ, and reads them back. No command goes through a shell.
options:
  batch:
    description: The hosts of one scheduler, packed. The action hands the module commands in their place.
    type: str
    required: true
  look_only:
    description: Only warn if the scheduler cannot be read, or does not know a node.
    type: bool
    default: false
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Gate the nodes, which includes this step
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_gate
"""

RETURN = r"""
journal:
  description: What became of each host, packed.
  returned: unless O(look_only=true)
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._commands import run_in_turn
from ..module_utils._job.packing import pack, unpack


def main() -> None:
    arguments = {"batch": {"type": "str", "required": True}, "look_only": {"type": "bool", "default": False}}
    # In check mode the action sends only commands that read.
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
    module.exit_json(changed=False, answers=pack(run_in_turn(unpack(module.params["batch"]))))


if __name__ == "__main__":
    main()
