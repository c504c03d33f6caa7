#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_stress
short_description: Load all GPUs with matrix products and check every result
version_added: 1.0.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Runs matrix products on all GPUs at once, and compares each result with a checked reference.
  - While the card is hot, it checks patterns in the free memory, and holds the vote of M(fleetcheck.gpu.gpu_compute).
  - Each second it also replays a training step of M(fleetcheck.gpu.gpu_replay).
  - Judges wrong results, rates, the clock, slowdowns, new ECC errors and Xids. See C(docs/compute.md).
  - It stops early at the card's own slowdown temperature.
options:
  duration:
    description:
      - How long the test takes, rests included, up to 72 hours.
      - FP16 gets four parts of the load, BF16 and FP8 two each, and each other precision one.
    type: str
    default: 60s
  precisions:
    description:
      - Any of V(fp16), V(bf16), V(tf32) and V(fp8) (on tensor cores), V(fp32) and V(fp64).
      - A GPU runs those that it has.
    type: list
    elements: str
    default: [fp16, bf16, tf32, fp8, fp32, fp64]
  rest:
    description: For heat cycles, how long the GPUs cool down after each O(rest_every). A minute or more; V(0) is never.
    type: str
    default: "0"
    version_added: 1.2.0
  rest_every:
    description: How long the load runs between two rests. A minute or more.
    type: str
    default: 5m
    version_added: 1.2.0
  seed:
    description: Repeats an earlier run's inputs. By default it is new each time.
    type: int
    version_added: 1.2.0
  replay_seed:
    description: The seed of the training steps. Only GPUs with the same one are compared.
    type: int
    default: 1
    version_added: 1.3.0
"""

EXAMPLES = r"""
- name: Load the tensor cores for a few seconds
  fleetcheck.gpu.gpu_stress:
    duration: 3s
    precisions: [fp16]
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
    gpu_stress:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has a rate such as C(fp16_tflops) for each precision, C(power_w), C(throttled_percent) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.stress.probe import STRESS
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, STRESS)


if __name__ == "__main__":
    main()
