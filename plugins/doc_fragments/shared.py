from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  gpus:
    description:
      - The GPUs to work on, as NVML indices (V(0-3) too), UUIDs or PCI addresses. All of them by default.
      - A MIG instance's UUID or id chooses that instance alone.
    type: list
    elements: str
  thresholds:
    description:
      - Limits by name, from one vocabulary for all modules. See C(docs/checks.md).
      - Each module uses its own. A name that none knows is an error.
    type: dict
  fail_on:
    description:
      - When the task fails. V(fail) means on the status V(fail) or V(error), and V(warn) on a warning too.
      - The record is returned either way. Bad input always fails the task.
    type: str
    choices: [fail, warn, never]
    default: fail
  timeout:
    description: How long a worker may take, such as V(90) or V(10m). The default grows with the work asked for.
    type: str
  python:
    description:
      - The workers' interpreter. By default the one that the role C(gpu_runtime) built, or else the module's own.
      - Workers inherit the task's environment variables.
    type: path
  host_root:
    description: Where C(sys/) and C(proc/) are read, such as V(/host) in a container.
    type: path
    default: /
  kernel_log:
    description: A file in dmesg, syslog or journalctl form to read in place of the kernel's ring buffer.
    type: path
  allow_busy:
    description: Load a GPU that other processes are using. Its rates are then not judged.
    type: bool
    default: false
attributes:
  check_mode:
    description: Modules that only read run as usual. Modules that load a GPU return the status V(skip).
    support: full
  diff_mode:
    description: The module changes nothing, so there is no difference to show.
    support: none
requirements:
  - Linux with Python 3.9 or later
  - The libraries that the role C(fleetcheck.gpu.gpu_runtime) installs
"""
