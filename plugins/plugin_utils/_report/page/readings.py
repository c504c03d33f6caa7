"""The lesser facts in a node's detail, in words: pairs of a label and its text. An unknown one is None."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ....module_utils._findings import Json
from ....module_utils._input import format_bytes, format_duration, plural

Reading = tuple[str, Hashable]
_NOT_A_SLOWDOWN = ("idle", "application_clocks", "display_clocks")


def _with_unit(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:,.0f} {unit}"


def _counts(counts: Json, keys: dict[str, str]) -> str | None:
    return ", ".join(f"{counts[key]:,} {word}" for key, word in keys.items() if counts.get(key) is not None) or None


def _on_or_off(value: bool | None) -> str | None:
    return None if value is None else "on" if value else "off"


def about_node(host: Json) -> Iterator[Reading]:
    info: Json = host["info"] or next((record["node"] for record in host["probes"].values()), {})
    labels = {"product": "Server", "driver_version": "Driver", "cuda_version": "CUDA", "kernel": "Kernel"}
    yield from ((label, info.get(key)) for key, label in labels.items())
    yield "Level", host["level"]


def about_gpu(facts: Json) -> Iterator[Reading]:
    yield "Part number", facts.get("part_number")
    yield "Module", facts.get("module_id")
    yield "VBIOS", facts.get("vbios_version")
    yield "InfoROM", facts.get("inforom_version")
    yield "Power limit", _with_unit(facts.get("power_limit_w"), "W")
    yield "ECC", _on_or_off(facts.get("ecc_enabled"))
    yield "MIG", "on" if facts.get("mig_enabled") else None
    yield "NUMA node", facts.get("numa_node")


def _health(gpu: Json) -> Iterator[Reading]:
    ecc, nvlink = gpu["ecc"] or {}, gpu["nvlink"] or {}
    yield "Temperature at rest", _with_unit(gpu["temperature_c"], "°C")
    yield "ECC errors", _counts(ecc, {"corrected": "corrected", "uncorrected": "uncorrected"})
    yield "Remapped rows", _counts(ecc, {"corrected_rows": "correctable", "uncorrected_rows": "uncorrectable"})
    yield "NVLinks", None if nvlink.get("up") is None else f"{nvlink['up']} up, {len(nvlink['down'])} down"


def _uvm(gpu: Json) -> Iterator[Reading]:
    yield "Unified memory", gpu["diagnosis"] and gpu["diagnosis"].replace("_", " ")


def _stress(gpu: Json) -> Iterator[Reading]:
    yield "Least thermal margin", _with_unit(gpu["least_margin_c"], "°C")
    if shares := gpu["throttled_percent"]:
        held = [(why, share) for why, share in shares.items() if share and why not in _NOT_A_SLOWDOWN]
        yield "Clocks held by", ", ".join(f"{why.replace('_', ' ')} {share:.0f}%" for why, share in held) or "nothing"


_READINGS = {"health": _health, "uvm": _uvm, "stress": _stress}


def of_probe(probe: str, gpu: Json) -> Iterator[Reading]:
    return _READINGS[probe](gpu) if probe in _READINGS else iter(())


def what_it_did(record: Json) -> str:
    """A probe's settings, or why it did not run."""
    node, given = record["node"], record["parameters"]
    if node["skipped"] or node["problem"]:
        return f"Did not run: {node['skipped'] or node['problem']['message']}"
    if record["probe"] == "pcie":
        return f"{format_bytes(given['size_bytes'])}, {given['memory_mode']}"
    if record["probe"] == "memtest":
        return f"{plural(len(given['tests']), 'test')}, seed {given['seed']}" + ", drill" * bool(given["drill"])
    if record["probe"] == "stress":
        return f"{format_duration(given['duration_s'])} of {', '.join(given['precisions']).upper()}"
    return format_bytes(given["size_bytes"]) if given.get("size_bytes") else "No load"
