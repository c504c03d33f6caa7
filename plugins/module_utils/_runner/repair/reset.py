"""The step `reset`: reset the faulty GPUs with nvidia-smi, along with any that must be reset in the same command."""

from __future__ import annotations

import re
import time

from ..._core.repair import StepRequest
from ..._hardware.fabric_manager import fabric_manager_pids, nvswitch_addresses
from ..._hardware.kernel_log.resets import moment_in_the_log, save_reset
from . import systemd
from .changes import NodeChanges
from .gpu_settings import PERSISTENCE_MODE, change_setting, read_settings
from .gpu_users import gpu_user
from .nvidia_smi import query_if_possible
from .programs import StepFailed, StepNotPossible, failure_of, try_program

_RESET_TIMEOUT_S = 300
_TRIES, _PAUSE_S = 5, 2.0
_IN_USE = re.compile(r"in use by|being used by", re.IGNORECASE)
_AMPERE = 8  # the major number of its compute capability


def _can_be_reset_alone(host_root: str, gpus: list[str]) -> bool:
    """Whether these GPUs can be reset without their NVLink peers.

    By nvidia-smi's manual that takes Ampere or later, and on NVSwitches a running Fabric Manager.
    """
    capabilities = query_if_possible(host_root, "compute_cap")
    majors = (capabilities.get(gpu, "").partition(".")[0] for gpu in gpus)
    if not all(major.isdecimal() and int(major) >= _AMPERE for major in majors):
        return False
    return not nvswitch_addresses(host_root) or bool(fabric_manager_pids(host_root))


def _reset(host_root: str, gpus: list[str]) -> None:
    """Run the reset, and try again if a monitor had a GPU open for a moment. Raises StepFailed."""
    for tries_left in reversed(range(_TRIES)):
        if user := gpu_user(host_root):
            raise StepFailed(f"No GPU was reset, because {user}.")
        # An Xid that is logged during the reset must still count, so the reset is dated by its start.
        began = moment_in_the_log(host_root)
        result = try_program(host_root, ["nvidia-smi", "-r", "-i", ",".join(gpus)], _RESET_TIMEOUT_S)
        if result.exit_code == 0:
            save_reset(host_root, gpus, began)
            return
        failure = failure_of("nvidia-smi -r", result)
        if not _IN_USE.search(result.output):
            raise failure
        if not tries_left:  # A pod such as the device plugin, or nvidia_drm, has the GPU open.
            raise StepNotPossible(str(failure))
        time.sleep(_PAUSE_S)


def reset_gpus(request: StepRequest, changes: NodeChanges) -> str:
    """Return what was done. Raises StepFailed."""
    host_root = request["host_root"]
    settings = changes.remember_gpu_settings()
    gpus = sorted(set(request["gpus"] or settings))
    if unlisted := [gpu for gpu in gpus if gpu not in settings]:
        raise StepFailed(f"No GPU was reset, because nvidia-smi does not list GPU {unlisted[0]}.")
    # Nothing would create the instances again, whereas after a reboot the site's own start-up does.
    if "Enabled" in query_if_possible(host_root, "mig.mode.current").values():
        raise StepNotPossible("No GPU was reset, because MIG is on, and a reset would delete the MIG instances.")

    changes.stop_units([*systemd.MONITORS, systemd.PERSISTENCE_DAEMON])
    if not _can_be_reset_alone(host_root, gpus):
        gpus = sorted(settings)  # The node is idle, so it is safe to take every GPU for a peer.
    for gpu, mode in query_if_possible(host_root, "persistence_mode").items():
        if gpu in gpus and mode == "Enabled":
            change_setting(host_root, gpu, PERSISTENCE_MODE, "DISABLED")
    _reset(host_root, gpus)
    detail = f"Reset {'GPU' if len(gpus) == 1 else 'GPUs'} {', '.join(gpus)}"
    # A GPU that needs a reset may refuse to tell its settings until it has had one.
    now = read_settings(host_root)
    if unknown := sorted({option for gpu in gpus for option in now.get(gpu, {}).keys() - settings[gpu].keys()}):
        return f"{detail}, but could not read {', '.join(unknown)} beforehand, so any value of the site's is lost."
    return f"{detail}."
