#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Collect facts about a node's GPUs
version_added: 1.0.0
author:
  - The fleetcheck.gpu maintainers (!UNKNOWN)
extends_documentation_fragment:
  - fleetcheck.gpu.shared
description:
  - Reads NVML and sysfs, and gives no verdict. A node with no GPU has a count of 0.
  - It fails only on bad input. If the driver or a GPU cannot be read, the fact says why under C(problem).
"""

EXAMPLES = r"""
- name: Collect GPU facts
  fleetcheck.gpu.gpu_facts:

- name: Show the model
  ansible.builtin.debug:
    msg: "{{ ansible_facts.gpu_info.count }} x {{ ansible_facts.gpu_info.model }}"
"""

RETURN = r"""
ansible_facts:
  description: The facts.
  returned: success
  type: complex
  contains:
    gpu_info:
      description:
        - C(count) of the GPUs that answer, C(model), C(driver_version), C(cuda_version) and more.
        - C(gpus) has each GPU's C(uuid), C(pci_address), C(serial), C(vbios_version) and more. See C(docs/records.md).
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._input import BadInput
from ..module_utils._node.survey import take_survey
from ..module_utils._problems import problem_finding
from ..module_utils._settings import SHARED_ARGUMENTS, Settings


def main() -> None:
    module = AnsibleModule(argument_spec=SHARED_ARGUMENTS, supports_check_mode=True)
    try:
        settings = Settings.parse(module.params)
        settings.check_paths()
        survey = take_survey(settings.interpreter, settings.host_root, settings.timeout_s)
        survey.gpus = survey.select(settings.gpus)
    except BadInput as error:
        module.fail_json(msg=str(error))
    for saved in filter(None, [survey.problem, *(gpu["problem"] for gpu in survey.gpus)]):
        module.warn("GPU facts are incomplete. {message} {action}".format(**problem_finding(saved)))
    module.exit_json(changed=False, ansible_facts={"gpu_info": survey.info()})


if __name__ == "__main__":
    main()
