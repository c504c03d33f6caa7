"""`make validate`: the playbook over an inventory or, if the first argument is empty, over this machine."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.trust import first_untrusted_path
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.pci.sysfs import gpus_on_the_bus


def has_gpu() -> bool:
    """Whether this machine has a GPU, even one with a broken driver or in a sandbox without a PCI bus."""
    return bool(gpus_on_the_bus("/")) or any(map(os.path.exists, ("/dev/nvidiactl", "/proc/driver/nvidia/version")))


def runtime_path() -> str:
    """Return a folder for the workers' environment. Root uses /opt if other users can change the checkout."""
    beside = os.path.join(sys.prefix, "workers")
    return "/opt/fleetcheck-gpu" if first_untrusted_path(beside, may_be_absent=True) else beside


def this_machine() -> list[str]:
    """Return the arguments with which ansible-playbook validates this machine."""
    settings: dict[str, object] = {
        # Ansible's discovery may settle on a Python that does not run, such as a version manager's shim.
        "ansible_python_interpreter": sys.executable,
        "gpu_validate_level": "quick",
        "gpu_runtime_path": runtime_path(),
    }
    if not has_gpu():
        print("This machine has no NVIDIA GPU. The memory test will run on its CPU; the best verdict is then warn.")
        sys.stdout.flush()
        subprocess.run([Path(__file__).with_name("system_packages.sh"), "opencl"], check=True)
        settings["gpu_validate_options"] = {"memtest": {"allow_cpu": True, "size": "256MiB"}}
    return ["-i", f"{os.uname().nodename},", "-c", "local", "-e", json.dumps(settings)]


def main(inventory: str, *arguments: str) -> None:
    playbook = str(Path(sys.executable).with_name("ansible-playbook"))
    hosts = ["-i", os.path.expanduser(inventory)] if inventory else this_machine()
    os.execv(playbook, [playbook, *hosts, "fleetcheck.gpu.validate", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
