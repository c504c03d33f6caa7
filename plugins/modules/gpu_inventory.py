#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_inventory
short_description: Internal. Write the collected GPU facts as an inventory
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Runs on the controller. Writes C(gpu_facts_inventory), by default C(inventory.yml) in C(gpu_report_dir).
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Collect the facts, which includes this step
  ansible.builtin.import_playbook: fleetcheck.gpu.facts
"""

RETURN = r"""
path:
  description: The file.
  returned: success
  type: str
"""
