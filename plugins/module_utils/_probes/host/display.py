"""What the page shows of a host, and what like hosts should agree on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, cast

from ..._core.comparison import Trait
from ..._core.panel import Fact, Panel
from ..._core.record import Record
from ..._core.units import GIB, format_bytes, plural
from .drive_rules import EXPECTED_DRIVES, count_drives
from .hardware_rules import EXPECTED_BIOS, EXPECTED_CPUS, EXPECTED_MEMORY
from .record import HostNode, HostParameters, HostView

# These differ from node to node, or repeat the kernel's version.
_OF_ONE_NODE = re.compile(
    r"(BOOT_IMAGE|BOOTIF|initrd|root|resume\w*|ip|ifname|hostname|boot|ostree|rd\.(lvm|luks|md)\.\w+|ww\w+|systemd\.machine_id)="
)


def _of_the_host(key: str, label: str, value: Callable[[HostNode], object], **more: Any) -> Trait[Record]:
    def values(record: Record) -> list[object]:
        node = cast(HostNode, record["node"])
        return [value(node)] if node["tested"] else []

    return Trait(key, label, values, by_server=True, **more)


def _shared_command_line(node: HostNode) -> str | None:
    return (
        " ".join(sorted(word for word in (node["kernel_command_line"] or "").split() if not _OF_ONE_NODE.match(word)))
        or None
    )


def _memory_gib(node: HostNode) -> int | None:
    return node["memory_bytes"] and round(node["memory_bytes"] / GIB)


def _drive_count(node: HostNode) -> int | None:
    return None if node["nvme_drives"] is None else count_drives(node["nvme_drives"])


TRAITS = (
    _of_the_host("cpus_online", "CPU count", lambda node: node["cpus_online"], threshold=EXPECTED_CPUS),
    _of_the_host("host_memory_gib", "host memory in GiB", _memory_gib, threshold=EXPECTED_MEMORY, tolerance=0.01),
    _of_the_host("nvswitches", "NVSwitch count", lambda node: node["nvswitches"]),
    _of_the_host("nvme_drives", "NVMe drive count", _drive_count, threshold=EXPECTED_DRIVES),
    _of_the_host("bios_version", "BIOS", lambda node: node["bios_version"], threshold=EXPECTED_BIOS),
    _of_the_host("kernel", "kernel", lambda node: node["kernel"]),
    _of_the_host("kernel_command_line", "kernel's command line", _shared_command_line),
    _of_the_host("chassis_serial", "chassis serial", lambda node: node["chassis_serial"], unique=True),
    _of_the_host("board_serial", "board serial", lambda node: node["board_serial"], unique=True),
)


def describe(parameters: HostParameters) -> str:
    count = len(parameters["site_checks"])
    return "No load" + (f", {plural(count, 'site check')}" if count else "")


def panels(node: HostNode, _view: HostView) -> Iterator[Panel]:
    if not node["tested"]:
        return
    sockets = [format_bytes(socket["memory_bytes"]) for socket in node["sockets"] if socket["memory_bytes"] is not None]
    yield Fact("CPUs online", node["cpus_online"])
    yield Fact("Host memory", node["memory_bytes"] and format_bytes(node["memory_bytes"]))
    yield Fact("By socket", ", ".join(sockets) if len(sockets) > 1 else None)
    yield Fact("Governor", ", ".join(node["cpu_governors"]) or None)
    yield Fact("IOMMU", node["iommu_mode"])
    yield Fact("NVSwitches", node["nvswitches"] or None)
    yield Fact("Fabric Manager", node["fabric_manager_version"])
    yield Fact("NVMe drives", _drive_count(node) or None)
    yield Fact("BMC sensors read", len(node["bmc"]["sensors"]) or None if node["bmc"] else None)
    working = [folder["path"] for folder in node["shared_storage"] or [] if folder["data_matches"]]
    yield Fact("Shared storage passed", ", ".join(working) or None)
    yield Fact("BIOS", node["bios_version"])
    yield Fact("Chassis serial", node["chassis_serial"])
    yield Fact("Board serial", node["board_serial"])
    yield Fact("Command line", node["kernel_command_line"])
    yield Fact(
        "Site checks passed", ", ".join(each["name"] for each in node["site_checks"] if each["exit_code"] == 0) or None
    )
