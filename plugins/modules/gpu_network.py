#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_network
short_description: Judge a node's InfiniBand, RoCE and EFA ports
version_added: 1.2.0
author: []
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Judges each port's state, rate, firmware and error counters, and its card's PCIe link, and names its nearest GPU.
  - It only reads sysfs, so it is safe on a node that runs jobs, and needs neither root nor a library.
  - One node alone often cannot tell whether a port should be up, and then warns. The threshold C(expected_ports)
    decides that, and so do like nodes in a validation of a fleet.
  - A node with no RDMA port is V(skip). It ignores O(gpus), O(python), O(timeout), O(kernel_log) and O(allow_busy).
"""

EXAMPLES = r"""
- name: Check the ports
  fleetcheck.gpu.gpu_network:

- name: Check them against the order, without the two for storage
  fleetcheck.gpu.gpu_network:
    thresholds:
      expected_ports: 8
      expected_port_rate_gbit: 400
      expected_port_firmware: ["28.41", "28.43.1014"]
      ignore_ports: [mlx5_8, mlx5_9]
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
    gpu_network:
      description:
        - The record, with C(status), C(findings), C(node) and C(ports). See C(docs/records.md).
        - Each port has C(id), C(state), C(port_rate_gbit), C(firmware), C(counters), C(pcie), C(nearest_gpu) and more.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probes.network.probe import NETWORK
from ..module_utils._runner.module import run_module


def main() -> None:
    run_module(AnsibleModule, NETWORK)


if __name__ == "__main__":
    main()
