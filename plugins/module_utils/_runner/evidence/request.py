"""What the controller asks of a node, and what it gets back."""

from __future__ import annotations

from typing import Literal, TypedDict

BugReport = Literal["off", "safe", "full"]
State = Literal["collected", "incomplete", "left out"]

PCI_TREE, KERNEL_LOG, NVIDIA_SMI, LSPCI = "pci-tree.txt", "kernel.log", "nvidia-smi-q.txt", "lspci.txt"
BUG_REPORT = "nvidia-bug-report.log.gz"
NODE_FILES = (PCI_TREE, KERNEL_LOG, NVIDIA_SMI, LSPCI, BUG_REPORT)


class Request(TypedDict):
    host_root: str
    kernel_log: str | None
    bug_report: BugReport
    timeout_s: float
    most_bytes: int


class Item(TypedDict):
    """One file of the archive."""

    file: str
    state: State
    why: str | None  # it is not whole
    content: bytes


def left_out(file: str, why: str) -> Item:
    return {"file": file, "state": "left out", "why": why, "content": b""}


def item_of(file: str, content: bytes, flaws: list[str]) -> Item:
    if not content:
        return left_out(file, " ".join(flaws) or "It is empty.")
    state: State = "incomplete" if flaws else "collected"
    return {"file": file, "state": state, "why": " ".join(flaws) or None, "content": content}
