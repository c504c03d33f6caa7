"""The versions and settings on which like nodes should agree."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ...module_utils._core.comparison import Trait
from ...module_utils._core.info import GpuInfo, Info
from ...module_utils._core.record import Record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.expectations import (
    EXPECTED_DRIVER,
    EXPECTED_ECC,
    EXPECTED_PCIE_GEN,
    EXPECTED_PCIE_WIDTH,
    EXPECTED_POWER_LIMIT,
    EXPECTED_VBIOS,
    power_limit_in_force_w,
)
from ...module_utils._rules.shared_rules import EXPECTED_GPU_COUNT
from .._runs.past import Traits
from .._runs.run import Run


def _of_the_main_model(value: Callable[[GpuInfo], object]) -> Callable[[Info], Iterable[object]]:
    return lambda info: (value(gpu) for gpu in info["gpus"] if gpu["name"] == info["model"])


_OF_GPU_INFO: tuple[Trait[Info], ...] = (
    Trait("driver_version", "driver", lambda info: [info["driver_version"]], EXPECTED_DRIVER),
    Trait("gpu_count", "GPU count", lambda info: [len(info["gpus"])], EXPECTED_GPU_COUNT),
    Trait("vbios_version", "VBIOS", _of_the_main_model(lambda gpu: gpu["vbios_version"]), EXPECTED_VBIOS),
    Trait("ecc_enabled", "ECC mode", _of_the_main_model(lambda gpu: gpu["ecc_enabled"]), EXPECTED_ECC),
    Trait("power_limit_w", "power limit in watts", _of_the_main_model(power_limit_in_force_w), EXPECTED_POWER_LIMIT),
    Trait(
        "max_pcie_gen",
        "highest PCIe generation",
        _of_the_main_model(lambda gpu: gpu["max_pcie_gen"]),
        EXPECTED_PCIE_GEN,
    ),
    Trait(
        "max_pcie_width", "widest PCIe link", _of_the_main_model(lambda gpu: gpu["max_pcie_width"]), EXPECTED_PCIE_WIDTH
    ),
)
TRAITS: dict[str, Trait[Any]] = {trait.key: trait for trait in _OF_GPU_INFO}
TRAITS |= {trait.key: trait for probe in PROBES.values() for trait in probe.traits}


def _worded(values: Iterable[object]) -> str | None:
    """Where a node's GPUs differ, every value is named."""

    def word(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return f"{value:g}" if isinstance(value, float) else str(value)

    return " and ".join(sorted(map(word, set(values) - {None}))) or None


def traits_of(info: Info | None, records: Iterable[Record]) -> Traits | None:
    if not (info and info["model"]):
        return None
    traits: Traits = {"model": info["model"], "server": info["product"]}
    traits |= {trait.key: _worded(trait.values(info)) for trait in _OF_GPU_INFO}
    for record in records:
        for trait in PROBES[record["probe"]].traits:
            traits[trait.key] = traits.get(trait.key) or _worded(trait.values(record))
    return traits


def traits_by_host(run: Run) -> dict[str, Traits]:
    return {name: traits for name, host in run.hosts.items() if (traits := traits_of(host.info, host.records.values()))}


def _merge_close_values(hosts_by_value: dict[str, list[str]], tolerance: float) -> dict[str, list[str]]:
    """Each number joins the commonest one that it is close to."""
    merged: dict[str, list[str]] = {}
    for value, hosts in sorted(hosts_by_value.items(), key=lambda pair: -len(pair[1])):
        close = (usual for usual in merged if math.isclose(float(usual), float(value), rel_tol=tolerance, abs_tol=1))
        merged.setdefault(next(close, value), []).extend(hosts)
    return merged


def model_and_server(node: Traits) -> str:
    return f"{node['model']} in {node['server']}" if node.get("server") else str(node["model"])


def hosts_by_trait_value(nodes: dict[str, Traits]) -> dict[tuple[str, str], list[tuple[str, list[str]]]]:
    """For each kind of node and each trait, every value with its hosts, the commonest first."""
    found: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, node in nodes.items():
        by_server = model_and_server(node)
        for key, trait in TRAITS.items():
            if node.get(key) is not None and not trait.unique:
                found[by_server if trait.by_server else node["model"], key][node[key]].append(host)
    merged = {
        (kind, key): _merge_close_values(values, TRAITS[key].tolerance) if TRAITS[key].tolerance else values
        for (kind, key), values in found.items()
    }
    return {group: sorted(values.items(), key=lambda pair: -len(pair[1])) for group, values in merged.items()}
