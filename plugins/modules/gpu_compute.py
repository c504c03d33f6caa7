#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_compute
short_description: Find the multiprocessor that gives wrong results
version_added: 1.2.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Every multiprocessor (SM) of a GPU does the same seeded work in each of its units, and one that differs is named.
  - A fault that all SMs share is found against exact results from the host, and against the node's other GPUs.
  - Each run proves that every SM took part, and that a planted fault is found. See C(docs/compute.md).
options:
  rounds:
    description: How many times each unit runs, each time on other inputs. A round takes about 4 ms on an H100.
    type: int
    default: 40
  units:
    description:
      - V(all), or any of V(integer), V(fp16), V(fp32), V(fp64), V(special), V(shuffle), V(atomic), V(registers),
        V(shared_memory), V(l1_cache), V(l2_cache), V(tensor_fp16), V(tensor_bf16), V(tensor_tf32), V(tensor_fp64),
        V(tensor_int8), V(tensor_e4m3) and V(tensor_e5m2).
      - A GPU runs those that it has.
    type: list
    elements: str
    default: [all]
  seed:
    description: Repeats an earlier run's inputs. By default it is new each time. A finding names it.
    type: int
  inject:
    description:
      - A drill. In each round one bit is flipped in one unit of one SM, on every GPU.
      - A dict with C(sm), the SM's number from 0, and C(unit), one of the names under O(units). Or a list of up to 32.
      - The unit V(l2_cache) belongs to no SM, so it takes no C(sm).
    type: raw
"""

EXAMPLES = r"""
- name: Let the multiprocessors vote
  fleetcheck.gpu.gpu_compute:

- name: Look harder at one unit, with the seed from a finding
  fleetcheck.gpu.gpu_compute:
    units: [fp32]
    rounds: 10000
    seed: 2718281828

- name: See what a fault looks like
  fleetcheck.gpu.gpu_compute:
    inject: {sm: 87, unit: fp32}
    fail_on: never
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
    gpu_compute:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(wrong_sms), C(wrong_l2), C(slow_sms), C(sms_reached), C(units), C(seed) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.compute.probe import COMPUTE
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, COMPUTE)


if __name__ == "__main__":
    main()
