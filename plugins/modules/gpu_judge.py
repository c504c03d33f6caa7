#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_judge
short_description: Internal. Judge the hosts of a play as one fleet
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Runs once, on the controller. Applies the fleet rules and the waivers to what the hosts' jobs found.
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Validate the nodes, which includes this step
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
"""

RETURN = r"""
journal:
  description: Events for the callback P(fleetcheck.gpu.report#callback), packed.
  returned: success
  type: str
verdicts:
  description: Each host's verdict, packed.
  returned: success
  type: dict
"""
