#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_memtest
short_description: Test GPU memory at its full rate, through CUDA or OpenCL
version_added: 1.0.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Writes and checks patterns over all free memory, and reads the ECC counters and the kernel log before and after.
  - Every run first plants a bit flip to prove that it can see one. See C(docs/memtest.md) for the tests.
options:
  size:
    description:
      - V(max) for all that is free, a share of the device such as V(90%), or an amount such as V(2G) or V(1.5 GiB).
      - A bare number is MiB, and K, M, G and T are powers of 1024. The amount is rounded up to whole MiB.
    type: str
    default: max
  tests:
    description: Suites (V(quick), V(classic), V(full)) or the names of tests, such as V(bit_fade).
    type: list
    elements: str
    default: [quick]
  iterations:
    description: How often to run the tests. Once by default; with O(duration), as often as fits.
    type: int
  duration:
    description: Repeat the tests for this long, such as V(10m), up to 7 days. Each test runs at least once.
    type: str
  fade_time:
    description: How long the test V(bit_fade) waits between each of its two writes and its check.
    type: str
    default: 60s
  hot:
    description:
      - Run C(modulo_20) and C(random_access) at full heat. The GPU does checked arithmetic while it waits for memory.
      - They are the long tests that give no rate, so none is spoiled.
    type: bool
    default: false
    version_added: 1.2.0
  seed:
    description: The seed of all random data. A new one is drawn by default; the record has it, to repeat a run.
    type: int
  backend:
    description:
      - V(auto) is CUDA on NVIDIA GPUs, and OpenCL where there are none or O(platform) or O(device) is given.
      - AMD Instinct cards are always tested through OpenCL.
    type: str
    choices: [auto, cuda, opencl]
    default: auto
  platform:
    description: An OpenCL platform, by number or by a part of its name. The record, or the error, lists them all.
    type: str
  device:
    description: An OpenCL device, by its number within the platform or by a part of its name.
    type: str
  allow_cpu:
    description: On a node with no GPU, test an OpenCL CPU device. The status is then V(warn) at best.
    type: bool
    default: false
  inject:
    description: A fire drill. Up to 64 bits are each flipped once between a write and its check.
    type: list
    elements: dict
    suboptions:
      offset:
        description: The byte's offset in the tested region.
        type: int
        required: true
      bit:
        description: The bit of that byte, 0 to 7.
        type: int
        required: true
"""

EXAMPLES = r"""
- name: Test all free memory
  fleetcheck.gpu.gpu_memtest:

- name: Run every classic test on the first GPU
  fleetcheck.gpu.gpu_memtest:
    gpus: [0]
    tests: classic
    size: 90%

- name: Rehearse a fault
  fleetcheck.gpu.gpu_memtest:
    inject:
      - {offset: 4096, bit: 3}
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
    gpu_memtest:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node) and C(gpus). See C(docs/records.md).
        - Each GPU has C(tested_bytes), C(total_bytes), C(bandwidth_gbs), C(bit_errors), C(tests), C(errors) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.memtest.probe import MEMTEST
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, MEMTEST)


if __name__ == "__main__":
    main()
