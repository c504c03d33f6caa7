#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_report
short_description: Internal. Judge saved runs again and write a new run
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Runs on the controller. Reads C(gpu_report_from), and the same thresholds and waivers as a validation does.
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Judge saved runs again, which is this step
  ansible.builtin.import_playbook: fleetcheck.gpu.report
"""

RETURN = r"""
folder:
  description: The new run's folder.
  returned: success
  type: str
summary:
  description: The number of hosts with each verdict.
  returned: success
  type: dict
"""
