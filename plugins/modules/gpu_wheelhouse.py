#!/usr/bin/python
# Copyright (c) The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_wheelhouse
short_description: Download the wheels that GPU nodes with no network need
version_added: 1.0.0
description:
  - Fills a folder with all that the role C(fleetcheck.gpu.gpu_runtime) installs, cuBLAS and pip included.
  - Run it on a machine that can reach a package index. That machine's Python and architecture need not be the nodes'.
  - Every combination of O(python), O(arch) and O(cuda) is downloaded. Nothing is removed from the folder.
author: []
requirements:
  - pip or ensurepip
  - packaging 22 or later, which the Python that runs Ansible usually has
options:
  path:
    description: The folder to fill. It is created if need be.
    type: path
    required: true
  python:
    description:
      - The nodes' Python version, V(3.9) or later, or a list of versions.
      - V(3.1) is taken for V(3.10), which is what YAML makes of it.
    type: raw
    required: true
  arch:
    description: The nodes' architecture, V(x86_64) or V(aarch64), or a list of both.
    type: raw
    default: x86_64
  cuda:
    description: The nodes' CUDA version, V(12), V(13) or V(none), or a list of them.
    type: raw
    default: 12,13
  nccl:
    description: Whether to download NCCL, which only nodes with several GPUs and the test between nodes need.
    type: bool
    default: true
    version_added: 1.2.0
  gpus: &ignored
    description: Ignored. It is accepted so that defaults for the group C(fleetcheck.gpu.all) do not fail this module.
    type: raw
  thresholds: *ignored
  fail_on: *ignored
  timeout: *ignored
  host_root: *ignored
  kernel_log: *ignored
  allow_busy: *ignored
attributes:
  check_mode:
    description: Can predict changes without making them.
    support: none
  diff_mode:
    description: Returns details of what has changed.
    support: none
notes:
  - The wheels suit nodes with glibc 2.28 or later.
  - The index, proxy and certificates come from pip's own settings.
"""

EXAMPLES = r"""
- name: Download the wheels for Grace Hopper nodes
  fleetcheck.gpu.gpu_wheelhouse:
    path: /srv/gpu-wheelhouse
    python: "3.12"
    arch: aarch64
    cuda: 13
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
path:
  description: The folder's absolute path.
  returned: success
  type: str
  sample: /srv/gpu-wheelhouse
wheels:
  description: The names of all the wheels in the folder.
  returned: success
  type: list
  elements: str
  sample: [nvidia_ml_py-13.580.82-py3-none-any.whl]
size_bytes:
  description: Their total size.
  returned: success
  type: int
  sample: 650000000
targets:
  description: The kinds of node that this call downloaded for.
  returned: success
  type: list
  elements: str
  sample: [Python 3.12 on aarch64 with CUDA 13]
"""

import importlib.util

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._core.input import BadInput
from ..module_utils._core.problem import Problem
from ..module_utils._core.settings import SHARED_ARGUMENTS


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **{name: {"type": "raw"} for name in SHARED_ARGUMENTS},
            "path": {"type": "path", "required": True},
            "python": {"type": "raw", "required": True},
            "arch": {"type": "raw", "default": "x86_64"},
            "cuda": {"type": "raw", "default": "12,13"},
            "nccl": {"type": "bool", "default": True},
        }
    )
    if not importlib.util.find_spec("packaging"):
        module.fail_json(msg=missing_required_lib("packaging"))
    from ..module_utils._runtime.wheelhouse import fill, parse_platforms  # This import needs packaging.

    options = module.params
    try:
        platforms = parse_platforms(options["python"], options["arch"], options["cuda"])
        module.exit_json(**fill(options["path"], platforms, options["nccl"]), targets=list(map(str, platforms)))
    except (BadInput, Problem) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
