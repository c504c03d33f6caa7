#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_mixed
short_description: Run products, memory patterns, host copies and NCCL all at once, and check them all
version_added: 1.3.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Loads the tensor cores, the memory, the link to the host and the links between the GPUs together, as a job does.
  - Judges wrong data, hangs, slowdowns, new ECC errors and Xids, but no rate. See C(docs/compute.md).
  - With one GPU, or without NCCL, it runs the other three loads.
options:
  duration:
    description: How long the load lasts, up to 72 hours.
    type: str
    default: 6m
  seed:
    description: Repeats an earlier run's matrices and memory patterns. By default it is new each time.
    type: int
  size:
    description: The size of a collective's array, from 1 MiB to 8 GiB.
    type: str
    default: 256MiB
  repeats:
    description: How often a collective runs before the next kind takes its turn, from 1 to 100.
    type: int
    default: 10
  step_timeout:
    description: How long connecting, a collective's turn, a batch of products or a copy may take, or else it has hung.
    type: str
    default: 60s
  nccl_library:
    description: As in M(fleetcheck.gpu.gpu_nccl).
    type: path
  nccl_environment:
    description: As in M(fleetcheck.gpu.gpu_nccl).
    type: dict
"""

EXAMPLES = r"""
- name: Load every part of the GPUs at once for a few seconds
  fleetcheck.gpu.gpu_mixed:
    duration: 3s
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
    gpu_mixed:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(products), C(hot_memory), C(copies), C(collectives), C(power_w) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.mixed.probe import MIXED
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, MIXED)


if __name__ == "__main__":
    main()
