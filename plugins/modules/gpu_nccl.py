#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_nccl
short_description: Run checked NCCL collectives over a node's GPUs, and a loopback through each NIC
version_added: 1.2.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Runs all-reduce, all-gather, reduce-scatter and all-to-all over all GPUs, and checks every element on the device.
  - Gives each one's latency and bus bandwidth, and the transport that NCCL really used.
  - If the whole group fails or is slow, it tries pairs to find the GPU.
  - It needs no MPI and no compiler. On a node with one GPU it has nothing to test, and its status is V(skip).
options:
  size:
    description:
      - The size of the array, from 1 MiB to 8 GiB. Under 256 MiB only a stated floor judges the rate.
      - On a path so slow that one call would take over a quarter of a second, a smaller size is used.
    type: str
    default: 1GiB
  repeats:
    description: How often each collective is timed at that size, from 1 to 100. The median counts.
    type: int
    default: 10
  step_timeout:
    description: How long connecting, or one collective with its repeats, may take before it counts as hung.
    type: str
    default: 60s
  nccl_library:
    description: The path of the site's own C(libnccl.so.2) on the node, 2.18 or later. By default the wheel's is used.
    type: path
  nccl_environment:
    description:
      - Environment variables for the ranks, such as NCCL's settings or C(LD_LIBRARY_PATH) for a network plugin.
      - The task's own environment and C(nccl.conf) apply too. These are saved in the record, so put no secret here.
    type: dict
  loopback:
    description: Whether to send an all-reduce through each RDMA port that carries jobs, and back.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Test the collectives and the NICs
  fleetcheck.gpu.gpu_nccl:

- name: Leave the storage network out, and insist on a rate
  fleetcheck.gpu.gpu_nccl:
    nccl_environment:
      NCCL_IB_HCA: "^=mlx5_8,mlx5_9"
    thresholds:
      min_all_reduce_gbs: 350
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
    gpu_nccl:
      description:
        - The record, with C(status), C(findings), C(gpus), C(groups) and C(ports). See C(docs/records.md).
        - The group C(all) has C(all_reduce_gbs), C(all_reduce_us), C(transports) and more. A port has C(loopback_gbs).
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.nccl.probe import NCCL
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, NCCL)


if __name__ == "__main__":
    main()
