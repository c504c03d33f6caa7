"""Words a shared check's advice for an AMD card. The checks' own advice is for NVIDIA's driver and tools."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.finding import Finding
from .._core.info import all_amd, is_amd

# These repair steps use nvidia-smi and NVIDIA's services. amdgpu resets a card by itself.
_NVIDIA_STEPS = ("restart_services", "reset")
_REBOOT = "Reboot the node, then retest. If it happens again, the GPU is a candidate for return."
_ACTIONS = {
    "driver.not_loaded": "Run modprobe amdgpu, and load it at each boot if the kernel's command line blacklists it. "
    "If it is not installed for the running kernel, install it first.",
    "gpu.missing": "Reboot, and read amdgpu's lines in the kernel log. In a container, expose every GPU or name yours "
    "in gpus.",
    "gpu.hung": "Reboot the node, then retest. If you set timeout, check that it leaves room for the work.",
    "gpu.fault": _REBOOT,
    "ecc.uncorrectable": _REBOOT,
    "ecc.new_uncorrectable": _REBOOT,
    "ecc.mode": "Load amdgpu without ras_enable=0 or a ras_mask, or state expected_ecc.",
    "memory.remap_pending": "Reboot the node, then retest.",
    "memory.unclaimed": "Look on the host for a process that holds /dev/kfd open. If there is none, reboot the node.",
    "gpu.power_limit": "Restore the limit with amd-smi, or state expected_power_limit_w if it is meant.",
    "memtest.self_check": "Retest. If it happens again, suspect the GPU or AMD's OpenCL runtime.",
    "memtest.bandwidth": "Check the memory clock, the power limit and cooling; reboot the node and retest.",
    "opencl.no_device": "Install ROCm's OpenCL runtime (rocm-opencl-runtime). Give this user access to /dev/kfd and "
    "/dev/dri, usually by the group render, and unset ROCR_VISIBLE_DEVICES and GPU_DEVICE_ORDINAL.",
    "coverage.untested": "Name the GPU in gpus, and retest outside check mode. A probe that needs CUDA cannot test it.",
}


def for_an_amd_card(finding: Finding) -> Finding:
    if finding["check"] == "kernel_log.unreadable":
        finding = {**finding, "message": finding["message"].replace("Xids", "GPU errors")}
    repair = [remedy for remedy in finding["repair"] if remedy not in _NVIDIA_STEPS]
    return {**finding, "action": _ACTIONS.get(finding["check"], finding["action"]), "repair": repair}


def with_amd_advice(findings: Iterable[Finding], gpus: Sequence[Mapping[str, Any]]) -> list[Finding]:
    """Reword the findings about the AMD cards among these GPUs, and about the node if it has no other GPUs."""
    addresses = {gpu["pci_address"] for gpu in gpus if is_amd(gpu)}
    if all_amd(gpus):
        addresses.add(None)
    return [for_an_amd_card(finding) if finding["gpu"] in addresses else finding for finding in findings]
