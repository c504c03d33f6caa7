"""What the page says of a node, a GPU and a probe's run, apart from what the probes themselves show."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.info import GpuInfo
from ....module_utils._core.panel import Fact
from ....module_utils._core.record import NodeEntry
from ....module_utils._core.units import with_unit
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..document import HostReport, known_records


def _told_by_any_probe(host: HostReport, key: str) -> str | None:
    told = (record["node"].get(key) for record in known_records(host).values())
    return next((str(value) for value in told if value), None)


def about_node(host: HostReport) -> Iterator[Fact]:
    info = host["info"]
    # A module that loads the GPUs returns no gpu_info, but its record names the driver too.
    driver = info or next((record["node"] for record in known_records(host).values()), None)
    yield Fact("Rack", host["rack"])
    yield Fact("Server", info and info["product"])
    yield Fact("Chassis serial", _told_by_any_probe(host, "chassis_serial"))
    yield Fact("Board serial", _told_by_any_probe(host, "board_serial"))
    yield Fact("Driver", driver and driver["driver_version"])
    yield Fact("CUDA", driver and driver["cuda_version"])
    yield Fact("Kernel", info and info["kernel"])
    yield Fact("Level", host["level"])
    if history := host["history"]:
        last = f" (the last: {history['last_run']})" if history["last_run"] else ""
        yield Fact("Earlier runs", f"{history['runs']:,}{last}")


def about_gpu(gpu: GpuInfo) -> Iterator[Fact]:
    yield Fact("Part number", gpu["part_number"])
    yield Fact("Module", gpu["module_id"])
    yield Fact("VBIOS", gpu["vbios_version"])
    yield Fact("InfoROM", gpu["inforom_version"])
    yield Fact("Power limit", with_unit(gpu["power_limit_w"], "W"))
    yield Fact("ECC", None if gpu["ecc_enabled"] is None else "on" if gpu["ecc_enabled"] else "off")
    yield Fact("MIG", "on" if gpu["mig_enabled"] else None)
    yield Fact("NUMA node", gpu["numa_node"])


def what_it_did(record: Json) -> str:
    """A probe's settings, or why it did not run."""
    if not (probe := PROBES.get(record["probe"])):
        return "Unknown to this release"
    node: NodeEntry = record["node"]
    if why := node.get("not_applicable"):
        return f"Nothing to test: {why}"
    if why := node["skipped"] or (node["problem"] and node["problem"]["message"]):
        return f"Did not run: {why}"
    return probe.describe(record["parameters"]) if probe.describe else "Under load" if probe.loads else "No load"
