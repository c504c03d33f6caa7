"""What a record keeps of an OpenCL device. The rules import this, so it must not import pyopencl."""

from __future__ import annotations

from typing import TypedDict


class OpenClDevice(TypedDict):
    platform: int
    platform_name: str
    device: int
    name: str
    type: str
    pci_address: str | None
    total_bytes: int
