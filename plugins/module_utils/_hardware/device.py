"""What a probe may read from a GPU's driver. `nvml/` and `amdgpu/` implement it, and `drivers.py` creates the objects.

A reading that the GPU or its driver does not offer is None. Any method raises Problem if the GPU is lost. Call the
methods only in a worker process, because a call to the driver can hang.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypedDict

from .._core.info import Driver, GpuDescription
from .._core.mig import Instance
from .._core.telemetry import Clocks, GpuProcess, MemoryErrors, PowerAndTemperature
from .pci.sysfs import LinkSpeed

# The reasons that a GPU may give for running below its top clock.
CLOCK_EVENTS = (
    "idle",
    "application_clocks",
    "power_cap",
    "hardware_slowdown",
    "sync_boost",
    "software_thermal",
    "hardware_thermal",
    "power_brake",
    "display_clocks",
)
SWITCH = "switch"  # stands for any NVSwitch at the far end of an NVLink


class Ecc(MemoryErrors):
    """The GPU's memory error counts, ECC mode and repair state."""

    lifetime_corrected: int | None
    lifetime_uncorrected: int | None
    enabled: bool | None
    enabled_after_reboot: bool | None
    enabled_by_default: bool | None
    retired_pages: int | None
    retirement_pending: bool | None
    sram_threshold_exceeded: bool | None
    repair_pending: bool | None
    unrepairable: bool | None


class NvLinks(TypedDict):
    """The state of a GPU's NVLinks. Each error count is the sum over the links that are up."""

    up: int | None  # how many links are up
    down: list[int]  # the numbers of the links that are down
    to_switch: bool | None
    replays: int | None
    recoveries: int | None
    crc_errors: int | None
    failed_recoveries: int | None
    integrity_errors: int | None  # from Blackwell on
    receive_errors: int | None  # from Blackwell on
    effective_ber: float | None  # the worst link's bit error rate, from Blackwell on
    symbol_ber: float | None  # the worst link's bit error rate, from Blackwell on


class Bundle(TypedDict):
    """The NVLinks that are up between a GPU and one other GPU, or between a GPU and the NVSwitches."""

    count: int
    gbs: float | None  # the speed of all these links together, in one direction


Bundles = dict[str, Bundle]  # The key is the far GPU's PCI address, or SWITCH.


class Fabric(TypedDict):
    """The state of the GPU's registration with the NVLink fabric, and the fabric's health."""

    state: str | None
    status: int | None  # NVML's result, once the state is "completed"
    health_mask: int | None  # the driver's raw value
    health_summary: int | None  # the driver's raw value


class BlockErrors(TypedDict):
    """The errors of one block of an AMD card, such as umc (its memory), since the driver loaded."""

    corrected: int  # The hardware mended the data.
    uncorrected: int  # Data was lost.
    deferred: int  # Data was lost, and marked as bad before any program used it.


class Ras(TypedDict):
    """An AMD card's error counters and bad pages. RAS is AMD's name for them."""

    blocks: dict[str, BlockErrors]  # by the block's name
    unread_blocks: list[str]  # the blocks whose counters exist, but gave no answer
    pending_pages: int | None  # bad pages that are still in use
    unretirable_pages: int | None  # bad pages that the driver could not take out of use


class Xgmi(TypedDict):
    """An AMD card's links to the other cards of its hive, as the driver found them when it loaded."""

    links: int  # the links to other cards
    hive_size: int  # the cards that are joined by xGMI, this one included


# How busy a GPU was: sm_percent, tensor_percent, memory_percent, pcie_sent_gbs and nvlink_sent_gbs. A figure that the
# GPU does not give is left out.
Activity = dict[str, float]


class Device(Protocol):
    """One GPU's sensors and counters. Reading them puts no load on the GPU, so it is safe while a user's job runs."""

    def pci_address(self) -> str | None: ...
    def uuid(self) -> str | None: ...
    def name(self) -> str | None: ...
    def describe(self) -> GpuDescription: ...

    def power_and_temperature(self) -> PowerAndTemperature: ...
    def enforced_power_limit_w(self) -> float | None: ...
    def power_source(self) -> str | None: ...
    def memory_temperature_c(self) -> int | None: ...
    def max_memory_temperature_c(self) -> int | None: ...
    def slowdown_margin_c(self, temperature_c: int | None) -> int | None:
        """Return the degrees left until the GPU slows itself down, given its present temperature."""

    def clocks(self) -> Clocks: ...
    def max_sm_mhz(self) -> int | None: ...
    def clock_events(self) -> list[str] | None:
        """Return the reasons, out of CLOCK_EVENTS, that hold the clock down right now."""

    def measuring_activity(self) -> AbstractContextManager[Activity]:
        """Return a context manager. Its value is filled in when the block ends, with means over that time."""

    def memory_errors(self) -> MemoryErrors: ...
    def ecc(self) -> Ecc: ...
    def memory_used_bytes(self) -> int | None: ...
    def memory_free_bytes(self) -> int | None: ...

    def other_processes(self) -> list[GpuProcess]:
        """Return the processes on the GPU, except the one that has this process's pid."""

    def lists_this_process(self) -> bool: ...

    def pcie_link(self) -> LinkSpeed: ...
    def pcie_error_counts(self) -> dict[str, int | None]: ...
    def pcie_traffic_gbs(self) -> tuple[float | None, float | None]:
        """Return the rates at which the GPU receives and sends right now."""

    def nvlinks(self) -> NvLinks | None: ...
    def nvlink_numbers(self) -> list[int]:
        """Return the numbers of all NVLinks that the GPU has, whether they are up or down."""

    def nvlink_error_counts(self, links: Sequence[int]) -> dict[str, int | None]:
        """Return the count of each kind of NVLink error since the driver loaded, summed over these links."""

    def nvlink_bundles(self) -> Bundles: ...
    def fabric(self) -> Fabric | None: ...
    def ras(self) -> Ras | None: ...

    def xgmi(self) -> Xgmi | None: ...

    def c2c_links_down(self) -> list[int] | None:
        """Return the numbers of the links to a Grace CPU that are down."""

    def mig_instances(self) -> list[Instance] | None:
        """Return the instances, the largest first. None if MIG is off, or if they cannot be listed."""

    def recovery_action(self) -> str | None:
        """Return what the driver asks for to recover the GPU, such as "gpu_reset", or "none"."""

    def licensed(self) -> bool | None:
        """Return whether a vGPU licence is held, or None if the GPU needs no licence."""

    def accepts_work(self) -> bool | None:
        """Whether the GPU accepts work. With confidential computing, it must first be attested and marked ready."""

    def inforom_valid(self) -> bool | None:
        """Whether the GPU's InfoROM is intact. Call this last, as any other reading may show it to be corrupt."""

    def failed_calls(self) -> list[str]:
        """Return the names of the driver's calls that have timed out or failed for an unknown reason."""


class GpuDriver(Protocol):
    """The driver of a node's GPUs."""

    def describe(self) -> Driver: ...
    def gpu_count(self) -> int | None: ...
    def device_at(self, index: int) -> Device: ...
    def device_with(self, uuid: str) -> Device: ...


def counter_growth(before: int | None, after: int | None) -> int | None:
    """Return how much a counter grew, or None if that is unknown.

    A counter that fell from just under 2**32 has wrapped round. Any other fall is a reset, so the growth is unknown.
    """
    if before is None or after is None:
        return None
    if after >= before:
        return after - before
    wrapped = after + (1 << 32) - before
    return wrapped if 0 < wrapped < 1 << 20 else None
