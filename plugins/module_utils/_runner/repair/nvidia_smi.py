"""Reads the GPUs through nvidia-smi. A repair must not open NVML itself, as any open handle makes a reset fail."""

from __future__ import annotations

import time

from ..._core.address import canonical_address
from ..._core.units import format_duration
from ..._hardware.fabric_manager import fabric_manager_pids
from .programs import StepFailed, failure_of, try_program

TIMEOUT_S = 60  # Without persistence mode, each call first starts every GPU.
_FABRIC_WAIT_S, _FABRIC_POLL_S = 300, 2.0


def query(host_root: str, fields: str, timeout_s: float = TIMEOUT_S) -> dict[str, list[str]]:
    """Return each GPU's values of these comma-separated fields, by PCI address. Raises StepFailed if it gets none."""
    command = ["nvidia-smi", f"--query-gpu=pci.bus_id,{fields}", "--format=csv,noheader,nounits"]
    result = try_program(host_root, command, timeout_s)
    # If one GPU is faulty, nvidia-smi prints an error and may fail, but it still lists the others.
    rows = ([value.strip() for value in line.split(",")] for line in result.output.splitlines())
    gpus = {
        address: values
        for bus_id, *values in rows
        if (address := canonical_address(bus_id)) and len(values) == len(fields.split(","))
    }
    if not gpus:
        raise failure_of("nvidia-smi", result)
    return gpus


def query_if_possible(host_root: str, field: str, timeout_s: float = TIMEOUT_S) -> dict[str, str]:
    """Return one field of each GPU. Return nothing if nvidia-smi fails, as an old one does for a newer field."""
    try:
        return {address: value for address, (value,) in query(host_root, field, timeout_s).items()}
    except StepFailed:
        return {}


def has_fabric_state(host_root: str) -> bool:
    """Whether a GPU registers with an NVLink fabric. GPUs before Hopper never say so."""
    return bool({"Not Started", "In Progress", "Completed"} & {*query_if_possible(host_root, "fabric.state").values()})


def fabric_is_coming_up(host_root: str, timeout_s: float = TIMEOUT_S) -> bool:
    """Whether a GPU has yet to register with the NVLink fabric, and can be expected to."""
    states = query_if_possible(host_root, "fabric.state", timeout_s).values()
    return "In Progress" in states or ("Not Started" in states and bool(fabric_manager_pids(host_root)))


def wait_for_the_fabric(host_root: str) -> None:
    """CUDA cannot start on a GPU that is still registering. Raises StepFailed if that takes too long."""
    deadline = time.monotonic() + _FABRIC_WAIT_S
    while fabric_is_coming_up(host_root):
        if time.monotonic() > deadline:
            raise StepFailed(f"A GPU did not register with the NVLink fabric within {format_duration(_FABRIC_WAIT_S)}.")
        time.sleep(_FABRIC_POLL_S)
