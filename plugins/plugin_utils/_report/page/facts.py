"""What the page says of a node, a GPU and a probe's run, apart from what the probes themselves show."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from ....module_utils._core.info import GpuInfo
from ....module_utils._core.panel import Fact
from ....module_utils._core.record import NodeEntry
from ....module_utils._core.units import with_unit
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..document import HostReport, known_records


def _told_by_any_probe(nodes: list[NodeEntry], key: str) -> str | None:
    told = (node.get(key) for node in nodes)
    return next((str(value) for value in told if value), None)


def about_node(host: HostReport) -> Iterator[Fact]:
    info, nodes = host["info"], [record["node"] for record in known_records(host).values()]
    # A module that loads the GPUs returns no gpu_info, but its record names the driver too.
    driver = info or next(iter(nodes), None)
    yield Fact("Rack", host["rack"])
    yield Fact("Server", info and info["product"])
    yield Fact("Chassis serial", _told_by_any_probe(nodes, "chassis_serial"))
    yield Fact("Board serial", _told_by_any_probe(nodes, "board_serial"))
    yield Fact("Driver", driver and driver["driver_version"])
    yield Fact("CUDA", driver and driver["cuda_version"])
    yield Fact("Kernel", info and info["kernel"])
    yield Fact("Level", host["level"])
    if history := host["history"]:
        last = f" (the last: {history['last_run']})" if history["last_run"] else ""
        yield Fact("Earlier runs", f"{history['runs']:,}{last}")


_SHOWN_OF_A_GPU = operator.itemgetter(
    *("part_number", "module_id", "vbios_version", "inforom_version"),
    *("power_limit_w", "ecc_enabled", "mig_enabled", "numa_node"),
)


@functools.lru_cache(maxsize=256)  # A fleet's GPUs are of a few kinds.
def _in_words(shown: tuple[Any, ...]) -> tuple[Fact, ...]:
    part_number, module, vbios, inforom, power_limit_w, has_ecc, has_mig, numa_node = shown
    return (
        Fact("Part number", part_number),
        Fact("Module", module),
        Fact("VBIOS", vbios),
        Fact("InfoROM", inforom),
        Fact("Power limit", with_unit(power_limit_w, "W")),
        Fact("ECC", None if has_ecc is None else "on" if has_ecc else "off"),
        Fact("MIG", "on" if has_mig else None),
        Fact("NUMA node", numa_node),
    )


def about_gpu(gpu: GpuInfo) -> tuple[Fact, ...]:
    return _in_words(_SHOWN_OF_A_GPU(gpu))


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
