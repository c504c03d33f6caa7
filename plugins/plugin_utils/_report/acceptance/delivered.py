"""What a node has of each thing that can be ordered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from ....module_utils._core.info import GpuInfo, Info
from ....module_utils._core.record import entries_of
from ....module_utils._core.threshold import Limits
from ....module_utils._core.units import format_bytes
from ....module_utils._probes.catalog import PROBES
from ....module_utils._probes.declarations import THRESHOLDS
from ....module_utils._rules import expectations as stated
from ....module_utils._rules.ports import IGNORE_PORTS, is_ignored
from ....module_utils._rules.shared_rules import EXPECTED_GPU_COUNT
from ..._runs.run import Host
from ..._state.thresholds import thresholds_in_force
from ..._state.traits import TRAITS

# A threshold's name, the model whose thresholds hold besides the node's, and the value. None: it could not be judged.
Delivered = tuple[str, "str | None", object]

_PORTS, _PORT_RATE, _PORT_FIRMWARE = "expected_ports", "expected_port_rate_gbit", "expected_port_firmware"
OF_PORTS = (_PORT_RATE, _PORT_FIRMWARE)
LABELS = {
    stated.EXPECTED_MODEL.name: "GPU model",
    EXPECTED_GPU_COUNT.name: "GPU count",
    stated.EXPECTED_GPU_MEMORY.name: "GPU memory",
    stated.EXPECTED_PART_NUMBER.name: "GPU part number",
    stated.EXPECTED_INFOROM.name: "InfoROM",
    **{each.threshold.name: each.label[0].upper() + each.label[1:] for each in TRAITS.values() if each.threshold},
    _PORTS: "Active network ports",
    _PORT_RATE: "Port rate in Gbit/s",
}
_OF_RECORDS = {
    name: traits
    for name, probe in PROBES.items()
    if (traits := [(t.threshold.name, t) for t in probe.traits if t.threshold and t.threshold.name not in OF_PORTS])
}
# By threshold: the probes whose rules apply it.
_JUDGES = {each.name: [name] for name, probe in PROBES.items() for each in (*probe.thresholds, *probe.info_thresholds)}
_JUDGES[EXPECTED_GPU_COUNT.name] = [name for name, probe in PROBES.items() if probe.tests_gpus]
_WHAT_IS_ORDERED = itemgetter(
    *("name", "memory_total_bytes", "part_number", "inforom_version", "vbios_version", "ecc_enabled"),
    *("power_limit_w", "max_pcie_gen", "max_pcie_width", "c2c"),
)


def _of_a_gpu(gpu: GpuInfo, info: Info) -> Iterator[Delivered]:
    size, has_a_link = gpu["memory_total_bytes"], not gpu["c2c"]
    for threshold, value in (
        (stated.EXPECTED_MODEL, gpu["name"]),
        (stated.EXPECTED_GPU_MEMORY, format_bytes(size) if size else None),
        (stated.EXPECTED_PART_NUMBER, gpu["part_number"]),
        (stated.EXPECTED_INFOROM, gpu["inforom_version"]),
        (stated.EXPECTED_DRIVER, info["driver_version"]),
        (stated.EXPECTED_VBIOS, gpu["vbios_version"]),
        (stated.EXPECTED_ECC, gpu["ecc_enabled"]),
        (stated.EXPECTED_POWER_LIMIT, stated.power_limit_in_force_w(gpu)),
        (stated.EXPECTED_PCIE_GEN, gpu["max_pcie_gen"] if has_a_link else None),
        (stated.EXPECTED_PCIE_WIDTH, gpu["max_pcie_width"] if has_a_link else None),
    ):
        yield threshold.name, gpu["name"] or info["model"], value if gpu["uuid"] and not gpu["problem"] else None


def _of_the_ports(every: Sequence[Any], limits: Limits) -> Iterator[Delivered]:
    least = limits[THRESHOLDS[_PORT_RATE]]

    def is_as_fast_as_ordered(port: Any) -> bool:
        """The rules then count even a slow Ethernet port."""
        can_send = (port["role"], port["state"]) == ("data", "ACTIVE") and port["has_gid"] is not False
        return bool(least and can_send and (port["port_rate_gbit"] or 0) >= least)

    ports = [port for port in every if port["carries_jobs"] or is_as_fast_as_ordered(port)]
    if limits[IGNORE_PORTS]:
        ports = [port for port in ports if not is_ignored(port["id"], limits)]
    yield _PORTS, None, len(ports) or None
    for name, rate, firmware in set(map(itemgetter("name", "port_rate_gbit", "firmware"), ports)):
        yield from ((_PORT_RATE, name, rate), (_PORT_FIRMWARE, name, firmware))


def _never_applied(host: Host) -> Iterator[Delivered]:
    """A threshold in one probe's own options does not reach the probe whose rules would apply it."""
    if (in_force := thresholds_in_force(host)) is host.plan["thresholds"]:
        return
    own = {key: record["thresholds"] for key, record in host.records.items() if "from_run" not in record}
    for name in in_force.keys() & LABELS.keys():
        used = (own.get(probe, host.plan["thresholds"]).get(name) for probe in _JUDGES[name])
        if in_force[name] not in used:
            yield name, None, None


def delivered(host: Host, limits: Limits) -> frozenset[Delivered]:
    found = list(_never_applied(host))
    if info := host.info:
        gpus = info["gpus"]
        kinds = {(_WHAT_IS_ORDERED(g), g["enforced_power_limit_w"], not g["problem"]): g for g in gpus}
        found += [each for gpu in kinds.values() for each in _of_a_gpu(gpu, info)]
    for record in host.records.values():
        probe = PROBES[record["probe"]]
        if "from_run" in record:
            continue
        if probe.tests_gpus and record["node"]["gpu_count"] is not None:
            found.append((EXPECTED_GPU_COUNT.name, None, record["node"]["gpu_count"]))
        for name, trait in _OF_RECORDS.get(probe.name, ()):
            found += [(name, None, value) for value in set(trait.values(record))]
        if probe.name in _JUDGES[_PORTS]:
            found += _of_the_ports(entries_of(record, "port"), limits)
    return frozenset(found)
