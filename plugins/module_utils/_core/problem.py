"""Problems: the reasons why a GPU or a node could not be measured, such as a hung driver or a missing library.

A problem is saved in the record, and becomes a finding when the record is judged. Each cause below is a check with a
fixed status: fail if the node is broken, and error or warn if it was merely not tested.
"""

from __future__ import annotations

from typing import Any, TypedDict

from .event_order import RunOrder
from .finding import Check, Finding, Status
from .repair import ANY_STEP, NO_REPAIR, REBOOT, RESET, RESTART_SERVICES, Ladder, Remedy
from .untyped import Json

_CAUSES: dict[str, tuple[Check, Status]] = {}  # by the check's name


class UnfinishedLoad(TypedDict):
    """A load test during which the node died, hung or became unreachable."""

    probe: str
    parameters: Json
    gpus: list[str]  # the PCI addresses of the GPUs under load, if they are known
    # When the load test ran. None if the node could not be asked, in which case the test may have finished after all.
    order: RunOrder | None


class _OptionalProblemKeys(TypedDict, total=False):
    action: str  # replaces the check's usual advice
    repair: list[Remedy]  # replaces the check's usual ladder
    loads: list[UnfinishedLoad]  # In a run that was cut short, the loads that began and never ended.


class SavedProblem(_OptionalProblemKeys):
    """A problem as a record stores it."""

    check: str
    message: str


class Problem(Exception):
    """Raised when measuring cannot go on. The runner saves the problem with whatever was measured so far."""

    def __init__(self, check: Check, message: str, action: str | None = None, repair: Ladder | None = None) -> None:
        super().__init__(message)
        self.check, self.action, self.repair = check, action, repair

    def saved(self) -> SavedProblem:
        return problem(self.check, str(self), self.action, self.repair)


def problem(check: Check, message: str, action: str | None = None, repair: Ladder | None = None) -> SavedProblem:
    saved: SavedProblem = {"check": check.name, "message": message}
    if action:
        saved["action"] = action
    if repair is not None:
        saved["repair"] = list(repair)
    return saved


def is_problem_finding(finding: Finding) -> bool:
    """Whether the finding says why something could not be measured, as opposed to judging a measurement."""
    return finding["check"] in _CAUSES


def problem_finding(saved: SavedProblem) -> Finding:
    if saved["check"] not in _CAUSES:  # A later release saved a cause that this release does not know.
        return {**CANCELLED.error(saved["message"], action="Upgrade the collection."), "check": saved["check"]}
    check, status = _CAUSES[saved["check"]]
    repair = tuple(saved.get("repair", check.repair))
    return check.finding(status, saved["message"], action=saved.get("action"), repair=repair)


def declare_problem(
    name: str, status: Status, when: str, reason: str, action: str, *, repair: Ladder, **flags: Any
) -> Check:
    check = Check(name, f"{status}: {when}", reason, action, repair=repair, waivable=False, **flags)
    _CAUSES[name] = (check, status)
    return check


_UNTESTED = "Nothing is known about what was not tested."

LOST = declare_problem(
    "gpu.lost", "fail", "the driver cannot reach the GPU",
    "The GPU fell off the bus or needs a reset, and jobs on it will crash.",
    "Reboot or power-cycle the node. If it happens again, reseat the GPU; after that it is a candidate for return.",
    repair=REBOOT, stops_jobs=True,
)  # fmt: skip
MISSING = declare_problem(
    "gpu.missing", "fail", "a GPU on the PCI bus is not known to the driver",
    "The driver could not start the GPU, and schedulers will not see it.",
    "Reboot, and read the kernel log for RmInitAdapter. In a container, expose every GPU or name yours in gpus.",
    repair=REBOOT, stops_jobs=True,
)  # fmt: skip
HUNG = declare_problem(
    "gpu.hung", "fail", "a worker passed its deadline",
    "A driver call that never returns will hang users' jobs too.",
    "Reset the GPU or reboot the node, then retest. If you set timeout, check that it leaves room for the work.",
    repair=RESET, stops_jobs=True,
)  # fmt: skip
FAULT = declare_problem(
    "gpu.fault", "fail", "a kernel or a copy ended in a device error",
    "The same work runs cleanly on a sound GPU.",
    "Reset the GPU and retest. If it happens again, the GPU is a candidate for return.",
    repair=RESET, stops_jobs=True,
)  # fmt: skip
ECC_FAULT = declare_problem(
    "ecc.fault", "fail", "CUDA stopped on an uncorrectable ECC error",
    "Memory lost data beyond what ECC can repair.",
    "Reset the GPU so that the row is remapped, then retest. If it happens again, it is a candidate for return.",
    repair=RESET, stops_jobs=True,
)  # fmt: skip
DRIVER_NOT_LOADED = declare_problem(
    "driver.not_loaded", "fail", "the node has NVIDIA GPUs but no working driver",
    "No job can use the GPUs.",
    "Load the NVIDIA driver, or reboot. If it is not installed for the running kernel, install it first.",
    repair=RESTART_SERVICES, stops_jobs=True, is_transient=True,
)  # fmt: skip
DRIVER_MISMATCH = declare_problem(
    "driver.mismatch", "fail", "the kernel module and the driver's libraries differ in version",
    "The driver was upgraded under a running system, and new jobs cannot start.",
    "Reboot the node.",
    repair=REBOOT, stops_jobs=True, is_transient=True,
)  # fmt: skip
NO_CUDA = declare_problem(
    "driver.no_cuda", "fail", "CUDA does not start, or refuses an idle GPU, though the driver answers",
    "nvidia-smi looks sound, and every job fails.",
    "Reload the module nvidia_uvm (rmmod, then modprobe), reset the GPU or reboot, and retest. "
    "A container needs /dev/nvidia-uvm.",
    repair=ANY_STEP, stops_jobs=True, is_transient=True,
)  # fmt: skip
DRIVER_TOO_OLD = declare_problem(
    "driver.too_old", "error", "the workers' CUDA libraries need a newer driver", _UNTESTED,
    "Run the playbook fleetcheck.gpu.setup, which picks libraries to suit the driver, or upgrade the driver.",
    repair=NO_REPAIR,
)  # fmt: skip
FABRIC_NOT_READY = declare_problem(
    "fabric.not_ready", "error", "CUDA refuses to start until the NVLink fabric is up", _UNTESTED,
    "Start nvidia-fabricmanager at the driver's version, wait for it to finish, and retest.",
    repair=ANY_STEP, stops_jobs=True, is_transient=True,
)  # fmt: skip
NO_GPU = declare_problem(
    "gpu.none", "error", "the node has no GPU to test", _UNTESTED,
    "Check that the GPUs are seated, powered and passed through, or leave this host out with gpu_hosts.",
    repair=NO_REPAIR,
)  # fmt: skip
BUSY = declare_problem(
    "gpu.busy", "error", "another process is using the GPU",
    "A load would disturb that process, and the process would spoil the readings.",
    "Drain the node and retest, or set allow_busy.",
    repair=NO_REPAIR, is_transient=True,
)  # fmt: skip
HIDDEN = declare_problem(
    "gpu.hidden", "error", "this user or environment cannot use the GPU", _UNTESTED,
    "Unset CUDA_VISIBLE_DEVICES, and check the GPU's compute mode and this user's access to /dev/nvidia*.",
    repair=NO_REPAIR,
)  # fmt: skip
NO_MEMORY = declare_problem(
    "gpu.no_memory", "error", "the probe's buffers could not be allocated", _UNTESTED,
    "Free the memory or choose a smaller size, then retest.",
    repair=NO_REPAIR,
)  # fmt: skip
LIBRARY = declare_problem(
    "runtime.library", "error", "the workers' Python or one of its libraries is missing or broken", _UNTESTED,
    "Run the playbook fleetcheck.gpu.setup, or point the option python at an environment that has the library.",
    repair=NO_REPAIR,
)  # fmt: skip
NO_NCCL = declare_problem(
    "runtime.no_nccl", "warn", "NCCL is not installed, so no collective was tested", _UNTESTED,
    "Run the playbook fleetcheck.gpu.setup with gpu_runtime_nccl=true, or name the site's NCCL in nccl_library.",
    repair=NO_REPAIR,
)  # fmt: skip
NCCL_ERROR = declare_problem(
    "runtime.nccl", "error", "NCCL stopped with an error that no single part explains", _UNTESTED,
    "Mend what NCCL's own words name: often the limit on locked memory, /dev/shm, or a site setting. Then retest.",
    repair=NO_REPAIR,
)  # fmt: skip
RANKS_UNREACHABLE = declare_problem(
    "internode.unreachable", "error", "the ranks of two nodes could not connect to each other",
    "That is a matter of addresses and firewalls, and says nothing of the hardware.",
    "Let the nodes reach each other on these TCP ports, and on the ephemeral ones, which NCCL uses. "
    "Or set gpu_validate_internode_address and gpu_validate_internode_ports.",
    repair=NO_REPAIR,
)  # fmt: skip
SETUP = declare_problem(
    "runtime.setup", "error", "the workers' environment could not be built", _UNTESTED,
    "Mend the cause that the message names, and run again.",
    repair=NO_REPAIR,
)  # fmt: skip
NO_OPENCL_DEVICE = declare_problem(
    "opencl.no_device", "error", "OpenCL offers no device that may be tested",
    "Host memory must never pass as GPU memory.",
    "Install the GPU vendor's OpenCL runtime. On a machine with no GPU, allow_cpu tests a CPU device instead.",
    repair=NO_REPAIR,
)  # fmt: skip
CRASHED = declare_problem(
    "worker.crashed", "error", "a worker ended without a result", _UNTESTED,
    "Retest. If it happens again, read the kernel log for the out-of-memory killer and for driver faults.",
    repair=NO_REPAIR, shows_breakage=True,
)  # fmt: skip
LOCKED = declare_problem(
    "node.locked", "error", "another run is loading this node",
    "Two loads at once would spoil both readings.",
    "Wait for the other run to end, or stop it with the playbook fleetcheck.gpu.cancel, then retest.",
    repair=NO_REPAIR,
)  # fmt: skip
CANCELLED = declare_problem(
    "run.incomplete", "error", "the run was stopped, or the node went away, before the work was done", _UNTESTED,
    "Retest. If the node rebooted under load, check its power supply and its BMC's event log first.",
    repair=NO_REPAIR,
)  # fmt: skip
INVALID = declare_problem(
    "input.invalid", "error", "an option does not fit this node", _UNTESTED,
    "Correct the option and run again.",
    repair=NO_REPAIR,
)  # fmt: skip
UNREACHABLE = declare_problem(
    "host.unreachable", "error", "Ansible could not reach the host", _UNTESTED,
    "Check the host's power, network and ssh access, then retest.",
    repair=NO_REPAIR,
)  # fmt: skip
TASK_FAILED = declare_problem(
    "host.task_failed", "error", "a task failed before it could return a record", _UNTESTED,
    "Mend the cause that the message names, and run again. A node needs Python 3.9 and a writable temporary folder.",
    repair=NO_REPAIR,
)  # fmt: skip
