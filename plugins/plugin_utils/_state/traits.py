"""A node's traits: the versions and settings on which like nodes should agree. A node that differs has drift."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...module_utils._core.comparison import Trait, no_drift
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
from .._runs.versions import PartVersions


def _of_main_gpus(value_of: Callable[[GpuInfo], object]) -> Callable[[Info], Iterable[object]]:
    """Return a function that reads a value from each GPU of the node's main model. Other models are ignored."""
    return lambda info: (value_of(gpu) for gpu in info["gpus"] if gpu["name"] == info["model"])


def _by_gpu(version_of: Callable[[GpuInfo], str | None]) -> Callable[[Info], Mapping[str | None, str | None]]:
    return lambda info: {gpu["uuid"]: version_of(gpu) for gpu in info["gpus"]}


_SURVEY_TRAITS: tuple[Trait[Info], ...] = (
    Trait(
        "driver_version",
        "driver",
        lambda info: [info["driver_version"]],
        EXPECTED_DRIVER,
        versions=lambda info: {"": info["driver_version"]},
    ),
    # The probe `host` compares the kernel among nodes. Its changes are taken from the survey, which every run has.
    Trait("kernel_release", "kernel", no_drift, versions=lambda info: {"": info["kernel"]}),
    Trait("gpu_count", "GPU count", lambda info: [len(info["gpus"])], EXPECTED_GPU_COUNT),
    Trait(
        "vbios_version",
        "VBIOS",
        _of_main_gpus(lambda gpu: gpu["vbios_version"]),
        EXPECTED_VBIOS,
        versions=_by_gpu(lambda gpu: gpu["vbios_version"]),
    ),
    Trait("inforom_version", "InfoROM", no_drift, versions=_by_gpu(lambda gpu: gpu["inforom_version"])),
    Trait("ecc_enabled", "ECC mode", _of_main_gpus(lambda gpu: gpu["ecc_enabled"]), EXPECTED_ECC),
    Trait("power_limit_w", "power limit in watts", _of_main_gpus(power_limit_in_force_w), EXPECTED_POWER_LIMIT),
    Trait("max_pcie_gen", "highest PCIe generation", _of_main_gpus(lambda gpu: gpu["max_pcie_gen"]), EXPECTED_PCIE_GEN),
    Trait("max_pcie_width", "widest PCIe link", _of_main_gpus(lambda gpu: gpu["max_pcie_width"]), EXPECTED_PCIE_WIDTH),
)
TRAITS: dict[str, Trait[Any]] = {trait.key: trait for trait in _SURVEY_TRAITS}
TRAITS |= {trait.key: trait for probe in PROBES.values() for trait in probe.fleet_rules.traits}


def as_text(values: Iterable[object]) -> str | None:
    """Return a trait's value as text. If the node's GPUs differ, the text names every value."""

    def word(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return f"{value:g}" if isinstance(value, float) else str(value)

    return " and ".join(sorted(map(word, set(values) - {None}))) or None


def traits_of(info: Info | None, records: Iterable[Record]) -> Traits | None:
    """Return a node's traits, or None if its GPU model is not known."""
    if not (info and info["model"]):
        return None
    traits: Traits = {"model": info["model"], "server": info["product"]}
    traits |= {trait.key: as_text(trait.values(info)) for trait in _SURVEY_TRAITS}
    for record in records:
        for trait in PROBES[record["probe"]].fleet_rules.traits:
            traits[trait.key] = traits.get(trait.key) or as_text(trait.values(record))
    return traits


def versions_of(info: Info | None, records: Iterable[Record]) -> PartVersions:
    """Return the versions that a validation read. What it could not read is left out."""
    sources: list[tuple[Trait[Any], object]] = [(trait, info) for trait in _SURVEY_TRAITS] if info else []
    sources += [(trait, record) for record in records for trait in PROBES[record["probe"]].fleet_rules.traits]
    found: PartVersions = {}
    for trait, source in sources:
        if trait.versions:
            read = {part: version for part, version in trait.versions(source).items() if version and part is not None}
            if read:
                found[trait.key] = read
    return found


def traits_by_host(run: Run) -> dict[str, Traits]:
    return {name: traits for name, host in run.hosts.items() if (traits := traits_of(host.info, host.records.values()))}


def model_and_server(node: Traits) -> str:
    return f"{node['model']} in {node['server']}" if node.get("server") else str(node["model"])


def hosts_by_trait_value(nodes: dict[str, Traits]) -> dict[tuple[str, str], list[tuple[str, list[str]]]]:
    """Return, for each kind of node and each trait, every value with the hosts that have it. The commonest is first."""
    groups: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, node in nodes.items():
        with_server = model_and_server(node)
        for key, trait in TRAITS.items():
            if node.get(key) is not None and not trait.unique:
                kind = with_server if trait.by_server else node["model"]
                groups[kind, key][node[key]].append(host)
    ranked = {}
    for (kind, key), hosts_by_value in groups.items():
        if tolerance := TRAITS[key].tolerance:
            hosts_by_value = _merge_close_values(hosts_by_value, tolerance)
        ranked[kind, key] = _commonest_first(hosts_by_value)
    return ranked


def _commonest_first(hosts_by_value: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    return sorted(hosts_by_value.items(), key=lambda value_and_hosts: -len(value_and_hosts[1]))


def _merge_close_values(hosts_by_value: dict[str, list[str]], tolerance: float) -> dict[str, list[str]]:
    """Put the hosts of nearly equal numbers into one group, under the number that most of them have."""
    merged: dict[str, list[str]] = {}
    for value, hosts in _commonest_first(hosts_by_value):
        close = (usual for usual in merged if math.isclose(float(usual), float(value), rel_tol=tolerance, abs_tol=1))
        merged.setdefault(next(close, value), []).extend(hosts)
    return merged
