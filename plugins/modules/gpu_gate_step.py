#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_gate_step
short_description: Internal. Decide which hosts the gate admits
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Runs on the controller, and changes no scheduler.
options:
  step:
    description:
      - V(plan) reads a host's settings, and V(batch) sorts the play's hosts by scheduler.
      - V(decide) does so too, and admits or holds each by its verdict from this run.
      - V(tally) adds what the schedulers did, and V(conclude) gives a host its result.
    type: str
    required: true
    choices: [plan, batch, decide, tally, conclude]
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Gate the nodes, which includes this step
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_gate
"""

RETURN = r"""
journal:
  description: What the next step needs, packed.
  returned: from V(plan), V(decide) and V(tally)
  type: str
"""
