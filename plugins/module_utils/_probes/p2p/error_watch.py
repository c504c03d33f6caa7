"""Watches how much one GPU's NVLink and PCIe error counters grow during the peer copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._core.task import LoadRequest
from ..._hardware.device import Device, counter_growth
from ..._hardware.pci.watch import PathWatch
from .record import NewErrors

_JUDGED_COUNTERS = ("replays", "correctable", "nonfatal", "fatal")


def _nonzero(counts: Mapping[str, int | None]) -> dict[str, int] | None:
    """Return the counts that are not zero, or None if no counter could be read."""
    if all(count is None for count in counts.values()):
        return None
    return {name: count for name, count in counts.items() if count}


class ErrorWatch:
    """The constructor reads the counters' starting values, so create the watch before the load."""

    def __init__(self, request: LoadRequest[Any], device: Device) -> None:
        self._device, self._uses_pcie = device, not request.gpu["c2c"]
        self._path = PathWatch(request.host_root, request.gpu, device)
        self._nvlinks = device.nvlink_numbers()
        self._before = device.nvlink_error_counts(self._nvlinks)

    def new_errors(self) -> NewErrors:
        now = self._device.nvlink_error_counts(self._nvlinks)
        errors: NewErrors = {
            "nvlink_errors": _nonzero({name: counter_growth(self._before[name], now[name]) for name in now}),
            "watched_s": self._path.watched_s,
        }
        if self._uses_pcie:
            counts = self._path.new_counts()
            errors["pcie_counters"] = gpu_errors = _nonzero({name: counts[name] for name in _JUDGED_COUNTERS})
            # Leave the link's speed unknown. The errors allowed scale with the speed, and an idle link slows down.
            hops = self._path.hop_errors([])
            # The GPU's own counters are about the PCIe link at the GPU, `hops[0]`. So list that link too if they grew.
            errors["pcie_hops"] = [hop for hop in hops if any(hop["aer"].values()) or (gpu_errors and hop is hops[0])]
        return errors
