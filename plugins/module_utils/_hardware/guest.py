"""Whether the node is a virtual machine."""

from __future__ import annotations

import re
from pathlib import Path

from .files import read_text

_HYPERVISORS = re.compile(r"QEMU|KVM|VMware|Virtual Machine|Google Compute Engine|OpenStack|Xen|Cloud Hypervisor")


def is_virtual(root: Path) -> bool:
    if re.search(r"^flags\s*:.* hypervisor\b", read_text(root / "proc/cpuinfo") or "", re.MULTILINE):
        return True
    # Arm processors have no such flag.
    maker, product = (read_text(root / "sys/class/dmi/id" / name) or "" for name in ("sys_vendor", "product_name"))
    return bool(_HYPERVISORS.search(f"{maker} {product}")) or (maker == "Amazon EC2" and "metal" not in product)
