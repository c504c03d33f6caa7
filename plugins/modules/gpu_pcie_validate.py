#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_pcie_validate
short_description: Time and verify copies to each GPU, and judge every PCIe link on the way
version_added: 1.0.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Times copies each way, on each GPU alone and then on all at once, and compares the data that comes back.
  - Judges the generation, width and error counts, under load, of every link from the GPU to its root port.
options:
  size:
    description: The size of one copy, from 64 KiB to 16 GiB. Copies under 4 MiB are not held against the line rate.
    type: str
    default: 128MiB
  window_ms:
    description: How long all GPUs copy at once while the links and sensors are sampled, from 50 ms to an hour.
    type: int
    default: 1000
  interval_ms:
    description: The time between samples. It is shortened to a quarter of the window if it is longer than that.
    type: int
    default: 100
  memory_mode:
    description: The kind of host memory. V(unpinned) means V(pageable), which only stated floors judge.
    type: str
    choices: [pinned, pageable, unpinned]
    default: pinned
  beside_jobs:
    description: Jobs on other GPUs may use the same path. The data and the links are then judged, but not the rates.
    type: bool
    default: false
    version_added: 1.2.0
  backend:
    description: With V(auto), NVIDIA's GPUs copy through CUDA. AMD's always copy through OpenCL.
    type: str
    choices: [auto, opencl]
    default: auto
    version_added: 1.3.0
"""

EXAMPLES = r"""
- name: Validate each GPU's PCIe path
  fleetcheck.gpu.gpu_pcie_validate:

- name: Insist on Gen5 x16, also in a virtual machine
  fleetcheck.gpu.gpu_pcie_validate:
    thresholds:
      expected_pcie_gen: 5
      expected_pcie_width: 16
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
    gpu_pcie:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(h2d_gbs), C(d2h_gbs), C(state), C(hops), C(slowest_hop), C(counters) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.pcie.probe import PCIE
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, PCIE)


if __name__ == "__main__":
    main()
