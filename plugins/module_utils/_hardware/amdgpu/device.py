"""One AMD Instinct card, read from sysfs. `Device`, in ../device.py, says what each method returns."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from ..._core.info import GpuDescription
from ..._core.problem import LOST, MISSING, Problem
from ..._core.telemetry import Clocks, GpuProcess, MemoryErrors, PowerAndTemperature
from ..._core.units import MIB
from .. import host
from ..device import Activity, Bundles, Ecc, Ras, Xgmi
from ..files import read_integer, read_text
from ..pci.sysfs import LinkSpeed, pci_device
from . import kfd, ras
from .models import MODELS, Model

DRIVER = "amdgpu"
# ROCm opens every card that a process can see, and may take a little memory on each.
_LEAST_BYTES_OF_A_USER = 64 * MIB


def driver_version(host_root: str) -> str | None:
    """AMD's packaged driver has a version of its own. The one that comes with the kernel has the kernel's."""
    module = Path(host_root, "sys/module", DRIVER)
    return (read_text(module / "version") or host.kernel_release(host_root)) if module.exists() else None


class AmdDevice:
    def __init__(self, host_root: str, address: str) -> None:
        """Raises Problem if no job could use the card."""
        self._host_root, self._pci = host_root, pci_device(host_root, address)
        self._model = MODELS.get(self._pci.device_id) or Model(f"AMD Instinct {self._pci.device_id}", None)
        self._require_an_answer()
        if self._pci.driver != DRIVER:
            raise Problem(MISSING, f"The GPU is on the PCI bus, but the driver {DRIVER} is not bound to it.")
        self._partitions = kfd.partitions_of(host_root, address)
        if not self._partitions:
            raise Problem(MISSING, f"The driver {DRIVER} is bound to the GPU, but does not offer it for computing.")
        self._hwmon = next(self._pci.path.glob("hwmon/hwmon*"), self._pci.path / "hwmon")
        self._ras = self._pci.path / "ras"

    def _require_an_answer(self) -> None:
        if not self._pci.path.exists() or set(self._pci.config()[:16]) == {0xFF}:
            raise Problem(LOST, "The GPU does not answer on the PCI bus.")

    def _text(self, name: str) -> str | None:
        return read_text(self._pci.path / name) or None

    def _sensor(self, name: str, per_unit: int) -> float | None:
        value = read_integer(self._hwmon / name)
        return value / per_unit if value else None

    def _watts(self, name: str) -> float | None:
        watts = self._sensor(f"power1_{name}", 10**6)
        return round(watts, 1) if watts else None

    def _labelled(self, kind: str, label: str, reading: str, per_unit: int) -> int | None:
        """Read the sensor that has this label. The sensors' numbers differ between models."""
        for path in self._hwmon.glob(f"{kind}*_label"):
            if read_text(path) == label and (value := self._sensor(path.name.replace("label", reading), per_unit)):
                return round(value)
        return None

    def _celsius(self, label: str, reading: str) -> int | None:
        celsius = self._labelled("temp", label, reading, 1000)
        return celsius if celsius and celsius < 150 else None

    def pci_address(self) -> str:
        return self._pci.address

    def uuid(self) -> str | None:
        """As rocminfo spells it. KFD still gives the id while the card is being reset, and on a virtual function."""
        if unique_id := self._text("unique_id"):
            return f"GPU-{unique_id}"
        number = self._partitions[0].properties.get("unique_id")
        return f"GPU-{number:016x}" if number else None

    def name(self) -> str:
        return self._model.name

    def describe(self) -> GpuDescription:
        link = self._pci.link("max")
        modes = [self._text(f"current_{kind}_partition") for kind in ("compute", "memory")]
        return {
            **cast(GpuDescription, dict.fromkeys(GpuDescription.__annotations__)),
            "serial": self._text("serial_number"),
            "part_number": self._text("product_number"),
            "vbios_version": self._text("vbios_version"),
            "module_id": read_integer(self._pci.path / "xgmi_physical_id"),
            "architecture": self._partitions[0].architecture,
            "memory_total_bytes": read_integer(self._pci.path / "mem_info_vram_total") or None,
            "nominal_bandwidth_gbs": self._model.memory_gbs,
            "ecc_enabled": ras.has_ecc(self._ras),
            "partition_mode": "/".join(filter(None, modes)) or None,
            "virtualization": "passthrough" if host.is_virtual(Path(self._host_root)) else "none",
            "max_pcie_gen": link["gen"],
            "gpu_max_pcie_gen": link["gen"],
            "max_pcie_width": link["width"],
            "power_limit_w": self._watts("cap"),
            "enforced_power_limit_w": self._watts("cap"),
            "default_power_limit_w": self._watts("cap_default"),
        }

    def power_and_temperature(self) -> PowerAndTemperature:
        return {
            "power_w": self._watts("input") or self._watts("average"),
            "temperature_c": self._celsius("junction", "input") or self._celsius("edge", "input"),
        }

    def enforced_power_limit_w(self) -> float | None:
        return self._watts("cap")

    def memory_temperature_c(self) -> int | None:
        return self._celsius("mem", "input")

    def max_memory_temperature_c(self) -> int | None:
        return self._celsius("mem", "crit")

    def slowdown_margin_c(self, temperature_c: int | None) -> int | None:
        limit_c = self._celsius("junction" if self._celsius("junction", "input") else "edge", "crit")
        return limit_c - temperature_c if limit_c and temperature_c else None

    def clocks(self) -> Clocks:
        core_mhz, memory_mhz = (self._labelled("freq", label, "input", 10**6) for label in ("sclk", "mclk"))
        return {"graphics_mhz": core_mhz, "sm_mhz": core_mhz, "memory_mhz": memory_mhz, "pstate": None}

    @contextlib.contextmanager
    def measuring_activity(self) -> Iterator[Activity]:
        activity: Activity = {}
        yield activity
        if (percent := read_integer(self._pci.path / "gpu_busy_percent")) is not None:
            activity["sm_percent"] = percent

    def ras(self) -> Ras:
        return ras.read_ras(self._ras)

    def _memory_errors(self, with_deferred: bool) -> MemoryErrors:
        blocks = list(ras.ecc_blocks(self.ras()).values())
        errors = cast(MemoryErrors, dict.fromkeys(MemoryErrors.__annotations__))
        if blocks:
            errors["corrected"] = sum(block["corrected"] for block in blocks)
            lost = (block["uncorrected"] + (block["deferred"] if with_deferred else 0) for block in blocks)
            errors["uncorrected"] = sum(lost)
        return errors

    def memory_errors(self) -> MemoryErrors:
        """A load compares these counts, and data that it loses is a fault even if the error is deferred."""
        self._require_an_answer()
        return self._memory_errors(with_deferred=True)

    def ecc(self) -> Ecc:
        pages, enabled = ras.read_bad_pages(self._ras), ras.has_ecc(self._ras)
        return {
            **cast(Ecc, dict.fromkeys(Ecc.__annotations__)),
            **self._memory_errors(with_deferred=False),
            "enabled": enabled,
            "enabled_after_reboot": enabled,
            "enabled_by_default": True,
            "retired_pages": None if pages is None else pages["R"],
        }

    def memory_used_bytes(self) -> int | None:
        return read_integer(self._pci.path / "mem_info_vram_used")

    def memory_free_bytes(self) -> int | None:
        total, used = read_integer(self._pci.path / "mem_info_vram_total"), self.memory_used_bytes()
        return total - used if total and used is not None else None

    def other_processes(self) -> list[GpuProcess]:
        return [
            {"pid": pid, "name": host.process_name(pid), "kind": "compute", "memory_bytes": size}
            for pid, size in kfd.memory_by_process(self._host_root, self._partitions).items()
            if size >= _LEAST_BYTES_OF_A_USER and pid != os.getpid()
        ]

    def lists_this_process(self) -> bool:
        return os.getpid() in kfd.memory_by_process(self._host_root, self._partitions)

    def pcie_link(self) -> LinkSpeed:
        return self._pci.link("current")

    def pcie_error_counts(self) -> dict[str, int | None]:
        replays = read_integer(self._pci.path / "pcie_replay_count")
        return {"replays": replays, "correctable": None, "nonfatal": None, "fatal": None}

    def xgmi(self) -> Xgmi | None:
        # The file has a hexadecimal count for each card of the hive. KFD's list of links will not do: it gives most
        # links between partitions a bandwidth of 0.
        counts = re.findall(r"\b[0-9a-f]{2}\b", self._text("xgmi_num_links") or "")
        if counts:
            return {"links": sum(int(count, 16) for count in counts), "hive_size": len(counts)}
        # An older driver has no such file, so only a card outside any hive is known to have no links.
        return None if self._partitions[0].properties.get("hive_id") else {"links": 0, "hive_size": 1}

    # The remaining readings are NVIDIA's alone, or are in the binary file gpu_metrics, which only AMD's library reads.

    def pcie_traffic_gbs(self) -> tuple[None, None]:
        return None, None

    def nvlink_numbers(self) -> list[int]:
        return []

    def nvlink_error_counts(self, links: Sequence[int]) -> dict[str, int | None]:
        return {}

    def nvlink_bundles(self) -> Bundles:
        return {}

    def failed_calls(self) -> list[str]:
        return []

    def _not_offered(self) -> None:
        return None

    power_source = max_sm_mhz = clock_events = nvlinks = fabric = c2c_links_down = mig_instances = _not_offered
    recovery_action = licensed = accepts_work = inforom_valid = _not_offered
