#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_collect
short_description: Internal. Collect GPU facts with the roles' settings
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
description:
  - Runs M(fleetcheck.gpu.gpu_facts) with the interpreter and the host root that a validation would use.
options:
  runtime_path:
    description: Where to look for the workers' environment. The action sets it from C(gpu_runtime_path).
    type: str
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Collect the facts, which includes this step
  ansible.builtin.import_playbook: fleetcheck.gpu.facts
"""

RETURN = r"""
ansible_facts:
  description: The fact C(gpu_info).
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._runtime.locate import find_python


def main() -> None:
    module = AnsibleModule(argument_spec={"runtime_path": {"type": "str"}}, supports_check_mode=True)
    module.exit_json(changed=False, python=find_python(module.params["runtime_path"]))


if __name__ == "__main__":
    main()
