"""The request for a node's evidence (logs and tools' output for a vendor), and the files that come back."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, TypedDict

BugReportMode = Literal["off", "safe", "full"]
FileState = Literal["collected", "incomplete", "left out"]

PCI_TREE, KERNEL_LOG, NVIDIA_SMI, LSPCI = "pci-tree.txt", "kernel.log", "nvidia-smi-q.txt", "lspci.txt"
BUG_REPORT = "nvidia-bug-report.log.gz"
AMD_SYSFS, AMD_SMI_STATIC, AMD_SMI_METRIC = "amdgpu-sysfs.txt", "amd-smi-static.txt", "amd-smi-metric.txt"
_FILES_OF_A_VENDOR = {"nvidia": (NVIDIA_SMI, BUG_REPORT), "amd": (AMD_SYSFS, AMD_SMI_STATIC, AMD_SMI_METRIC)}
# In the order in which they are collected. The kernel log is read before any tool calls the driver, because a faulty
# driver may then flood the log.
NODE_FILES = (PCI_TREE, KERNEL_LOG, NVIDIA_SMI, *_FILES_OF_A_VENDOR["amd"], LSPCI, BUG_REPORT)


def node_files_for(vendors: Collection[str]) -> list[str]:
    """Return the files to collect from a node with these vendors' GPUs. A node with no GPU counts as NVIDIA's."""
    others = [files for vendor, files in _FILES_OF_A_VENDOR.items() if vendor not in (vendors or ["nvidia"])]
    return [name for name in NODE_FILES if not any(name in files for files in others)]


class EvidenceRequest(TypedDict):
    host_root: str
    kernel_log: str | None
    bug_report: BugReportMode
    timeout_s: float
    most_bytes: int  # The size limit for all the files together.


class EvidenceFile(TypedDict):
    """One file of the evidence archive."""

    file: str
    state: FileState
    why: str | None  # Why the file is incomplete or left out.
    content: bytes


def left_out_file(file: str, why: str) -> EvidenceFile:
    return {"file": file, "state": "left out", "why": why, "content": b""}


def evidence_file(file: str, content: bytes, flaws: list[str]) -> EvidenceFile:
    """Return one file of the evidence. `flaws` are sentences that say what it lacks; any flaw makes it "incomplete"."""
    if not content:
        return left_out_file(file, " ".join(flaws) or "It is empty.")
    state: FileState = "incomplete" if flaws else "collected"
    return {"file": file, "state": state, "why": " ".join(flaws) or None, "content": content}
