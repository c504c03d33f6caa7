"""The growth of one GPU's NVLink and PCIe error counters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._core.task import LoadRequest
from ..._hardware.nvml.device import Device
from ..._hardware.nvml.nvlinks import MOST_NVLINKS, error_counts
from ..._hardware.nvml.readings import counter_growth
from ..._hardware.pci.watch import PathWatch
from .record import NewErrors

_JUDGED_COUNTERS = ("replays", "correctable", "nonfatal", "fatal")


def _grown(counts: Mapping[str, int | None]) -> dict[str, int] | None:
    """None if no counter could be read."""
    if all(count is None for count in counts.values()):
        return None
    return {name: count for name, count in counts.items() if count}


class ErrorWatch:
    """Create it before the load."""

    def __init__(self, order: LoadRequest[Any], device: Device) -> None:
        self._device, self._uses_pcie = device, not order.gpu["c2c"]
        self._path = PathWatch(order.host_root, order.gpu, device)
        self._nvlinks = [link for link in range(MOST_NVLINKS) if device.flag("GetNvLinkState", link) is not None]
        self._before = error_counts(device, self._nvlinks)

    def new_errors(self) -> NewErrors:
        now = error_counts(self._device, self._nvlinks)
        errors: NewErrors = {
            "nvlink_errors": _grown({name: counter_growth(self._before[name], now[name]) for name in now}),
            "watched_s": self._path.watched_s,
        }
        if self._uses_pcie:
            counts = self._path.new_counts()
            errors["pcie_counters"] = own = _grown({name: counts[name] for name in _JUDGED_COUNTERS})
            # An idle link trains down, so no speed is given: it would set too strict a limit.
            hops = self._path.hop_errors([])
            errors["pcie_hops"] = [hop for hop in hops if any(hop["aer"].values()) or (own and hop is hops[0])]
        return errors
