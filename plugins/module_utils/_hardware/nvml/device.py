"""One NVIDIA GPU, read through NVML. `Device`, in ../device.py, says what each method returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..._core.address import canonical_address
from ..._core.info import GpuDescription
from ..._core.mig import Instance
from ..._core.telemetry import Clocks, GpuProcess, MemoryErrors, PowerAndTemperature
from ..device import CLOCK_EVENTS, Activity, Bundles, Ecc, Fabric, NvLinks
from ..host import process_name
from ..pci.sysfs import LinkSpeed, valid_width
from . import gpm, mig, nvlinks
from .calls import Handle
from .tray import read_tray

# The values of NVML's enums, from nvml.h.
_GRAPHICS_CLOCK, _SM_CLOCK, _MEMORY_CLOCK = 0, 1, 2
_CORE_SENSOR = 0
_SLOWDOWN_THRESHOLD, _MEMORY_THRESHOLD = 1, 2
_CORRECTED, _UNCORRECTED = 0, 1
_SINCE_DRIVER_LOAD, _LIFETIME = 0, 1
_RETIREMENT_CAUSES = (0, 1)
_PCIE_SENT, _PCIE_RECEIVED = 0, 1
_CLOCK_EVENT_BITS = {name: 1 << bit for bit, name in enumerate(CLOCK_EVENTS)}  # NVML's bits are in the same order.
_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",  # NVML uses 11, 12 and 15 for chips that are not GPUs.
}
_COMPUTE_MODES = {0: "default", 1: "exclusive_thread", 2: "prohibited", 3: "exclusive_process"}
_VIRTUALIZATION = {0: "none", 1: "passthrough", 2: "vgpu", 3: "host_vgpu", 4: "host_vsga"}
_POWER_SOURCES = {0: "mains", 1: "battery", 2: "undersized"}
_RECOVERY_ACTIONS = {
    0: "none",
    1: "gpu_reset",
    2: "node_reboot",
    3: "drain_p2p",
    4: "drain_and_reset",
    5: "recover_imex_domain",
    6: "bus_reset",
    7: "system_reboot",
}

# Each of these tables maps our name for a value to its NVML field, without the prefix NVML_FI_DEV_.
_OLDER_RECOVERY_FLAGS = {"drain_and_reset": "DRAIN_AND_RESET_STATUS", "gpu_reset": "RESET_STATUS"}
_REMAPPED_ROW_FIELDS = {name: f"REMAPPED_{name}" for name in ("COR", "UNC", "PENDING", "FAILURE")}
_PCIE_ERROR_FIELDS = {
    "replays": "PCIE_REPLAY_COUNTER",
    "replay_rollovers": "PCIE_REPLAY_ROLLOVER_COUNTER",
    "recoveries": "PCIE_L0_TO_RECOVERY_COUNTER",
    "correctable": "PCIE_COUNT_CORRECTABLE_ERRORS",
    "nonfatal": "PCIE_COUNT_NON_FATAL_ERROR",
    "fatal": "PCIE_COUNT_FATAL_ERROR",
    "naks_sent": "PCIE_COUNT_NAKS_SENT",
    "naks_received": "PCIE_COUNT_NAKS_RECEIVED",
    "receiver_errors": "PCIE_COUNT_RECEIVER_ERROR",
    "bad_tlps": "PCIE_COUNT_BAD_TLP",
    "bad_dllps": "PCIE_COUNT_BAD_DLLP",
    "lcrc_errors": "PCIE_COUNT_LCRC_ERROR",
    "lane_errors": "PCIE_COUNT_LANE_ERROR",
    "unsupported_requests": "PCIE_COUNT_UNSUPPORTED_REQ",
}

_USUAL_LIMIT_C, _NEAR_THE_LIMIT_C = 90, 5
_THERMAL_EVENTS = {"software_thermal", "hardware_thermal"}


def _optional_int(answer: int | None) -> int | None:
    return None if answer is None else int(answer)


class NvmlDevice:
    def __init__(self, handle: Handle) -> None:
        self._gpu = handle

    def pci_address(self) -> str | None:
        return canonical_address(os.fsdecode(self._gpu.ask("GetPciInfo", needed=True).busId))

    def uuid(self) -> str | None:
        return self._gpu.text("GetUUID", needed=True)

    def name(self) -> str | None:
        return self._gpu.text("GetName")

    def describe(self) -> GpuDescription:
        gpu = self._gpu
        capability = gpu.ask("GetCudaComputeCapability")
        memory, c2c = gpu.ask("GetMemoryInfo"), gpu.ask("GetC2cModeInfoV1")
        bus_bits, memory_mhz = gpu.ask("GetMemoryBusWidth"), gpu.ask("GetMaxClockInfo", _MEMORY_CLOCK)
        bandwidth_gbs = None
        if bus_bits and memory_mhz:
            bandwidth_gbs = round(bus_bits / 8 * memory_mhz * 2 / 1000, 1)  # Memory moves data twice in each cycle.
        return {
            "serial": gpu.text("GetSerial"),
            "part_number": gpu.text("GetBoardPartNumber"),
            "vbios_version": gpu.text("GetVbiosVersion"),
            "inforom_version": gpu.text("GetInforomImageVersion"),
            "module_id": gpu.ask("GetModuleId"),
            "tray": read_tray(gpu),
            "architecture": _ARCHITECTURES.get(gpu.ask("GetArchitecture")),
            "compute_capability": f"{capability[0]}.{capability[1]}" if capability else None,
            "memory_total_bytes": memory.total if memory else None,
            "nominal_bandwidth_gbs": bandwidth_gbs,
            "ecc_enabled": gpu.flag("GetEccMode"),
            "mig_enabled": gpu.flag("GetMigMode"),
            "partition_mode": None,
            "persistence_mode": gpu.flag("GetPersistenceMode"),
            "compute_mode": _COMPUTE_MODES.get(gpu.ask("GetComputeMode")),
            "virtualization": _VIRTUALIZATION.get(gpu.ask("GetVirtualizationMode")),
            "c2c": None if c2c is None else bool(c2c.isC2cEnabled),
            "max_pcie_gen": gpu.ask("GetMaxPcieLinkGeneration") or None,
            "gpu_max_pcie_gen": gpu.ask("GetGpuMaxPcieLinkGeneration") or None,
            "max_pcie_width": gpu.ask("GetMaxPcieLinkWidth") or None,
            "power_limit_w": gpu.watts("GetPowerManagementLimit"),
            "enforced_power_limit_w": self.enforced_power_limit_w(),
            "default_power_limit_w": gpu.watts("GetPowerManagementDefaultLimit"),
        }

    def power_and_temperature(self) -> PowerAndTemperature:
        # Since Ampere, GetPowerUsage is a mean over one second, which is too slow to follow a short load.
        instant_mw = self._gpu.field("POWER_INSTANT")
        return {
            "power_w": round(instant_mw / 1000, 1) if instant_mw else self._gpu.watts("GetPowerUsage"),
            "temperature_c": self._gpu.ask("GetTemperature", _CORE_SENSOR),
        }

    def enforced_power_limit_w(self) -> float | None:
        return self._gpu.watts("GetEnforcedPowerLimit")

    def power_source(self) -> str | None:
        return _POWER_SOURCES.get(self._gpu.ask("GetPowerSource"))

    def memory_temperature_c(self) -> int | None:
        return self._gpu.field("MEMORY_TEMP") or None

    def _temperature_threshold_c(self, which: int) -> int | None:
        threshold = self._gpu.ask("GetTemperatureThreshold", which)
        return int(threshold) if threshold and 40 < threshold < 150 else None

    def max_memory_temperature_c(self) -> int | None:
        return self._temperature_threshold_c(_MEMORY_THRESHOLD)

    def _is_near_limit(self, temperature_c: int | None, threshold: int) -> bool:
        limit_c = self._temperature_threshold_c(threshold) or _USUAL_LIMIT_C
        return (temperature_c or 0) >= limit_c - _NEAR_THE_LIMIT_C

    def _may_be_hot(self, temperature_c: int | None) -> bool:
        return (
            temperature_c is None
            or not _THERMAL_EVENTS.isdisjoint(self.clock_events() or ())
            or self._is_near_limit(temperature_c, _SLOWDOWN_THRESHOLD)
            or self._is_near_limit(self.memory_temperature_c(), _MEMORY_THRESHOLD)
        )

    def slowdown_margin_c(self, temperature_c: int | None) -> int | None:
        # Newer GPUs report temperature as the degrees left below a limit ("T.Limit"). They give the slowdown point on
        # that scale too.
        margin, slows_at_margin = self._gpu.ask("GetMarginTemperature"), self._gpu.field("TEMPERATURE_SLOWDOWN_TLIMIT")
        # Some cool GPUs wrongly report that no margin is left, so believe that only if another reading agrees.
        if margin is not None and slows_at_margin is not None and (margin > 0 or self._may_be_hot(temperature_c)):
            return int(margin - slows_at_margin)
        threshold = self._temperature_threshold_c(_SLOWDOWN_THRESHOLD)
        return None if threshold is None or temperature_c is None else threshold - temperature_c

    def clocks(self) -> Clocks:
        pstate = self._gpu.ask("GetPerformanceState")
        return {
            "graphics_mhz": self._gpu.ask("GetClockInfo", _GRAPHICS_CLOCK),
            "sm_mhz": self._gpu.ask("GetClockInfo", _SM_CLOCK),
            "memory_mhz": self._gpu.ask("GetClockInfo", _MEMORY_CLOCK),
            "pstate": pstate if pstate in range(16) else None,
        }

    def max_sm_mhz(self) -> int | None:
        return _optional_int(self._gpu.ask("GetMaxClockInfo", _SM_CLOCK))

    def clock_events(self) -> list[str] | None:
        mask = self._gpu.ask("GetCurrentClocksEventReasons")
        if mask is None:
            mask = self._gpu.ask("GetCurrentClocksThrottleReasons")  # the same call's name in older drivers
        return None if mask is None else [name for name, bit in _CLOCK_EVENT_BITS.items() if mask & bit]

    def measuring_activity(self) -> AbstractContextManager[Activity]:
        return gpm.measuring_activity(self._gpu)

    def memory_errors(self) -> MemoryErrors:
        # A GPU with MIG instances may refuse GetRemappedRows. The same four values can then be read as NVML fields.
        rows = self._gpu.ask("GetRemappedRows") or list(self._gpu.fields(_REMAPPED_ROW_FIELDS).values())
        corrected_rows, uncorrected_rows, pending, failed = rows[:4]
        return {
            "corrected": self._gpu.ask("GetTotalEccErrors", _CORRECTED, _SINCE_DRIVER_LOAD),
            "uncorrected": self._gpu.ask("GetTotalEccErrors", _UNCORRECTED, _SINCE_DRIVER_LOAD),
            "corrected_rows": corrected_rows,
            "uncorrected_rows": uncorrected_rows,
            "remap_pending": None if pending is None else bool(pending),
            "remap_failed": None if failed is None else bool(failed),
        }

    def ecc(self) -> Ecc:
        gpu = self._gpu
        mode, repairs = gpu.ask("GetEccMode"), gpu.ask("GetRepairStatus")
        sram = gpu.structure("GetSramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t", "nvmlEccSramErrorStatus_v1")
        answers = [gpu.ask("GetRetiredPages", cause) for cause in _RETIREMENT_CAUSES]
        retired = [pages for pages in answers if pages is not None]
        return {
            **self.memory_errors(),
            "lifetime_corrected": gpu.ask("GetTotalEccErrors", _CORRECTED, _LIFETIME),
            "lifetime_uncorrected": gpu.ask("GetTotalEccErrors", _UNCORRECTED, _LIFETIME),
            "enabled": bool(mode[0]) if mode else None,
            "enabled_after_reboot": bool(mode[1]) if mode else None,
            "enabled_by_default": gpu.flag("GetDefaultEccMode"),
            "retired_pages": sum(map(len, retired)) if retired else None,
            "retirement_pending": gpu.flag("GetRetiredPagesPendingStatus"),
            "sram_threshold_exceeded": None if sram is None else bool(sram.bThresholdExceeded),
            "repair_pending": None if repairs is None else any(repairs),
            "unrepairable": gpu.flag("GetUnrepairableMemoryFlag_v1"),
        }

    def memory_used_bytes(self) -> int | None:
        # Ask for version 2 of the call, because version 1 counts the driver's own reserve as used.
        version = getattr(self._gpu.nvml.binding, "nvmlMemory_v2", None)
        memory = self._gpu.ask("GetMemoryInfo", version) if version else None
        return int(memory.used) if memory else None

    def memory_free_bytes(self) -> int | None:
        memory = self._gpu.ask("GetMemoryInfo")
        return int(memory.free) if memory else None

    def other_processes(self) -> list[GpuProcess]:
        found: dict[int, GpuProcess] = {}
        for kind in ("Graphics", "Compute"):  # Compute comes last, so a process in both lists is recorded as "compute".
            for process in self._gpu.ask(f"Get{kind}RunningProcesses", otherwise=[]):
                if process.pid == os.getpid():
                    continue
                command = self._gpu.nvml.text("SystemGetProcessName", process.pid) or process_name(process.pid) or ""
                found[process.pid] = {
                    "pid": process.pid,
                    "name": os.path.basename(command.partition(" ")[0])[:64] or None,
                    "kind": kind.lower(),
                    "memory_bytes": process.usedGpuMemory,
                }
        # Under MIG, only root may ask the parent for its processes. Anyone may ask the instances.
        for handle in mig.instance_handles(self._gpu) or ():
            name = mig.id_of(handle, self.pci_address() or "")
            for each in NvmlDevice(handle).other_processes():
                found[each["pid"]] = {**each, "instance": name} if name else each
        return list(found.values())

    def lists_this_process(self) -> bool:
        return any(each.pid == os.getpid() for each in self._gpu.ask("GetComputeRunningProcesses", otherwise=[]))

    def pcie_link(self) -> LinkSpeed:
        gen, width = self._gpu.ask("GetCurrPcieLinkGeneration"), self._gpu.ask("GetCurrPcieLinkWidth")
        return {"gen": gen or None, "width": valid_width(width)}

    def pcie_error_counts(self) -> dict[str, int | None]:
        counts = self._gpu.fields(_PCIE_ERROR_FIELDS)
        if counts["replays"] is None:
            counts["replays"] = self._gpu.ask("GetPcieReplayCounter")
        return counts

    def _pcie_gbs(self, direction: int) -> float | None:
        kibibytes_per_s = self._gpu.ask("GetPcieThroughput", direction)
        return None if kibibytes_per_s is None else kibibytes_per_s * 1024 / 1e9

    def pcie_traffic_gbs(self) -> tuple[float | None, float | None]:
        return self._pcie_gbs(_PCIE_RECEIVED), self._pcie_gbs(_PCIE_SENT)

    def nvlinks(self) -> NvLinks:
        return nvlinks.read_nvlinks(self._gpu)

    def nvlink_numbers(self) -> list[int]:
        return nvlinks.link_numbers(self._gpu)

    def nvlink_error_counts(self, links: Sequence[int]) -> dict[str, int | None]:
        return nvlinks.error_counts(self._gpu, links)

    def nvlink_bundles(self) -> Bundles:
        return nvlinks.read_bundles(self._gpu)

    def fabric(self) -> Fabric:
        return nvlinks.read_fabric(self._gpu)

    def ras(self) -> None:
        return None

    def xgmi(self) -> None:
        return None

    def c2c_links_down(self) -> list[int] | None:
        count = self._gpu.field("C2C_LINK_COUNT")
        if not count:
            return None
        return [link for link in range(count) if self._gpu.field("C2C_LINK_GET_STATUS", link) == 0]

    def mig_instances(self) -> list[Instance] | None:
        return mig.read_instances(self._gpu, self.pci_address() or "")

    def recovery_action(self) -> str | None:
        if (action := self._gpu.field("GET_GPU_RECOVERY_ACTION")) is not None:
            return _RECOVERY_ACTIONS.get(action, f"action_{action}")
        return next((name for name, is_set in self._gpu.fields(_OLDER_RECOVERY_FLAGS).items() if is_set), None)

    def licensed(self) -> bool | None:
        mode = _VIRTUALIZATION.get(self._gpu.ask("GetVirtualizationMode"))
        if mode not in ("passthrough", "vgpu"):
            return None
        answer = self._gpu.ask("GetGridLicensableFeatures")
        if not (answer and answer.isGridLicenseSupported):
            return None
        features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
        # A vGPU always needs a licence. A GPU that is passed through needs one only for a feature that is turned on.
        needing_a_licence = [feature for feature in features if feature.featureEnabled]
        if mode == "vgpu" and not needing_a_licence:
            needing_a_licence = features
        return any(feature.featureState for feature in needing_a_licence) if needing_a_licence else None

    def accepts_work(self) -> bool | None:
        confidential = self._gpu.nvml.ask("SystemGetConfComputeState")
        if not (confidential and confidential.ccFeature):
            return None
        ready = self._gpu.nvml.ask("SystemGetConfComputeGpusReadyState")
        return None if ready is None else bool(ready)

    def inforom_valid(self) -> bool | None:
        validated = self._gpu.succeeds("ValidateInforom")
        if self._gpu.corrupt_inforom:
            return False
        return True if validated else None

    def failed_calls(self) -> list[str]:
        return sorted(self._gpu.failed_calls)
