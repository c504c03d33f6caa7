#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_p2p
short_description: Time and verify copies between every two GPUs of a node
version_added: 1.2.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - For each pair of GPUs with peer access, measures the copy rate each way and both ways at once, and the latency.
    Every byte is verified at its target. Pairs that share no link run at the same time.
  - Holds each pair against its NVLinks or PCIe path and against the node's like pairs, and reads the links' error
    counters before and after. A GPU that is slow or broken with most of its peers gets one finding.
  - A node with one GPU, or whose cards have no peer access, is skipped.
options:
  size:
    description:
      - The size of one copy over NVLink, from 1 MiB to 16 GiB. A copy over PCIe is an eighth of that.
      - Under 128 MiB the data is verified, but the rates are not judged.
    type: str
    default: 512MiB
  copies:
    description: The number of timed copies each way, and both ways at once, from 2 to 10,000. Their median counts.
    type: int
    default: 3
"""

EXAMPLES = r"""
- name: Test the paths between the GPUs
  fleetcheck.gpu.gpu_p2p:

- name: Copy for longer, and insist on 20 GB/s for every pair
  fleetcheck.gpu.gpu_p2p:
    copies: 20
    thresholds:
      min_p2p_gbs: 20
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
    gpu_p2p:
      description:
        - The record, with C(status), C(findings), C(parameters), C(node), C(gpus) and C(links). See C(docs/records.md).
        - Each link has C(p2p_gbs), C(p2p_both_ways_gbs), C(p2p_latency_us), C(medium), C(fault) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.p2p.probe import P2P
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, P2P)


if __name__ == "__main__":
    main()
