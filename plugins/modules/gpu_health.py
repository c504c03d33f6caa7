#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_health
short_description: Judge GPUs at rest, without loading them
version_added: 1.0.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Judges the GPU count, the driver, ECC and row remaps, Xids, slowdowns, temperatures, the power limit and NVLink.
  - It only reads, so it is safe on a node that runs jobs and runs in check mode too. It needs only C(nvidia-ml-py).
options:
  xid_lookback:
    description: How far back to look for Xids, such as V(90m) or V(7d). A line whose time cannot be told counts.
    type: str
    default: 24h
"""

EXAMPLES = r"""
- name: Check the GPUs at rest
  fleetcheck.gpu.gpu_health:
    thresholds:
      expected_gpu_count: 8

- name: Look back a week, and fail on a warning too
  fleetcheck.gpu.gpu_health:
    xid_lookback: 7d
    fail_on: warn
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
    gpu_health:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(ecc), C(temperature_c), C(clock_events), C(nvlink), C(fabric), C(processes) and more.
      type: dict
    gpu_info:
      description: The same fact that M(fleetcheck.gpu.gpu_facts) returns.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.health.probe import HEALTH
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, HEALTH)


if __name__ == "__main__":
    main()
