#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_replay
short_description: Replay a training step bit for bit
version_added: 1.3.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Runs seeded training steps of a transformer with a mixture of experts, and hashes every tensor on the GPU.
  - Each GPU is compared with its own second pass and with like GPUs. A finding names the first operation that differs.
  - Each run proves that a planted fault is found. See C(docs/replay.md).
options:
  steps:
    description: How many steps run, each on other data, and each twice. A step's two passes take 16 ms on an H100.
    type: int
    default: 15
  seed:
    description: Gives the steps' data. Only GPUs with the same one are compared. A finding names it.
    type: int
    default: 1
  inject:
    description:
      - A drill. In one step's second pass, one bit of one operation's output is flipped, on every GPU.
      - A dict with C(operation), such as V(attention_scores), and optionally C(step) and C(layer), both from 1.
    type: raw
  command:
    description:
      - A job of your own, as a line for the shell or a list of words. It runs twice on each GPU, after the steps.
      - It prints a line that starts with C(digest:) for each of its steps, and one that starts with C(versions:).
      - It is never saved.
    type: raw
  command_timeout:
    description: How long one run of O(command) may take, up to 6 hours.
    type: str
    default: 5m
"""

EXAMPLES = r"""
- name: Replay a few training steps
  fleetcheck.gpu.gpu_replay:

- name: Repeat the steps of a finding on one GPU
  fleetcheck.gpu.gpu_replay:
    gpus: [0]
    steps: 53
    seed: 2718281828

- name: Also replay a job of your own, on the hosts that have one
  fleetcheck.gpu.gpu_replay:
    command: "{{ training_command | default(omit) }}"

- name: See what a fault looks like
  fleetcheck.gpu.gpu_replay:
    inject: {step: 12, layer: 2, operation: attention_scores}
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
    gpu_replay:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(wrong_steps), C(first_difference), C(step_ms), C(seed) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.replay.probe import REPLAY
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, REPLAY)


if __name__ == "__main__":
    main()
