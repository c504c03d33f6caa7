"""What sysfs and procfs say about the host itself: its free memory, boot and processes, and whether it is virtual."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from .files import read_integer, read_text

_NAME_LENGTH = 15  # The kernel cuts a process's name to this length.
# For cgroup v2 and v1: the mount, the limit's file, the usage's file, and memory.stat's key for reclaimable cache.
_CGROUP_FILES = (
    ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def _cgroup_headrooms(host_root: str) -> Iterator[int]:
    """Yield the bytes left under each memory limit of this process's cgroup and its parents."""
    for line in (read_text(Path(host_root, "proc/self/cgroup")) or "").splitlines():
        group = Path(line.split(":", 2)[-1].lstrip("/"))
        for mount, limit_file, usage_file, reclaimable in _CGROUP_FILES:
            for folder in (Path(host_root, mount, level) for level in (group, *group.parents)):
                limit = read_integer(folder / limit_file)
                if limit is not None:
                    cache = re.search(rf"^{reclaimable} (\d+)", read_text(folder / "memory.stat") or "", re.MULTILINE)
                    yield limit - (read_integer(folder / usage_file) or 0) + (int(cache[1]) if cache else 0)


def spare_bytes(host_root: str) -> int:
    """Return how much host memory a probe may take: half of what is available, to stay clear of the OOM killer."""
    match = re.search(r"MemAvailable:\s*(\d+) kB", read_text(Path(host_root, "proc/meminfo")) or "")
    available = int(match[1]) * 1024 if match else os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min([available, *_cgroup_headrooms(host_root)]), 0) // 2


def loaded_driver_version(host_root: str) -> str | None:
    return read_text(Path(host_root, "sys/module/nvidia/version"))


def kernel_release(host_root: str) -> str:
    return read_text(Path(host_root, "proc/sys/kernel/osrelease")) or platform.release()


def product_name(host_root: str) -> str | None:
    return read_text(Path(host_root, "sys/class/dmi/id/product_name")) or None


def uptime_s(root: Path) -> float | None:
    match = re.match(r"\d+(\.\d+)?", read_text(root / "proc/uptime") or "")
    return float(match[0]) if match else None


def boot_id(root: Path) -> str | None:
    return read_text(root / "proc/sys/kernel/random/boot_id")


def process_name(pid: int) -> str | None:
    return read_text(Path(f"/proc/{pid}/comm"))


_HYPERVISORS = re.compile(r"QEMU|KVM|VMware|Virtual Machine|Google Compute Engine|OpenStack|Xen|Cloud Hypervisor")


def is_virtual(root: Path) -> bool:
    if re.search(r"^flags\s*:.* hypervisor\b", read_text(root / "proc/cpuinfo") or "", re.MULTILINE):
        return True
    # Arm processors have no hypervisor flag, so also go by the names that the firmware gives.
    maker, product = (read_text(root / "sys/class/dmi/id" / name) or "" for name in ("sys_vendor", "product_name"))
    return bool(_HYPERVISORS.search(f"{maker} {product}")) or (maker == "Amazon EC2" and "metal" not in product)


def pids_named(host_root: str, name: str) -> list[int] | None:
    """Return the PIDs of the processes of this name, or an empty list if none is running.

    Return None if none is found but processes may be hidden from us, as in a container or under hidepid.
    """
    proc = Path(host_root, "proc")
    pids = [
        int(path.name)
        for path in proc.glob("[0-9]*")
        if (read_text(path / "comm") or "")[:_NAME_LENGTH] == name[:_NAME_LENGTH]
    ]
    # If the kernel's thread kthreadd (pid 2) is visible, then so is every process.
    return sorted(pids) if pids or read_text(proc / "2/comm") == "kthreadd" else None
