#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_uvm_probe
short_description: Check unified memory, and account for its migrations with CUPTI
version_added: 1.0.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Sends managed memory from the CPU to each GPU and back, checks the data, and counts CUPTI's events on the way.
  - Without C(cupti-python) the data is still checked, and the record says that events were not traced.
options:
  size:
    description: The managed memory to touch, from 1 to 256 MiB. Never more than a sixteenth of what is free is taken.
    type: str
    default: 4MiB
"""

EXAMPLES = r"""
- name: Check unified memory
  fleetcheck.gpu.gpu_uvm_probe:
"""

RETURN = r"""
status:
  description: The worst status of the record's parts, one of V(fail), V(error), V(warn), V(pass) and V(skip).
  returned: always
  type: str
msg:
  description: The status and the worst finding, in one line.
  returned: always
  type: str
past_findings:
  description:
    - A finding for each earlier failure that still stands. They count in RV(status), and are not in the record.
  returned: if there are any
  type: list
  elements: dict
journal:
  description: What the node's journal tells of earlier failures, packed for the controller. Its content is private.
  returned: if the node's journal has a failure, or a result that came after one
  type: str
ansible_facts:
  description: The facts. Ansible stores them only if the task does not fail; a registered result has them either way.
  returned: unless an option was refused
  type: complex
  contains:
    gpu_uvm:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(diagnosis), C(h2d_bytes), C(d2h_bytes), C(cpu_faults), C(gpu_faults), C(steps) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.uvm.probe import UVM
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, UVM)


if __name__ == "__main__":
    main()
