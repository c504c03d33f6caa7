"""Checks each GPU's model, versions and settings against the values that the operator stated (`expected_*`)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from .._core.approved import (
    Approved,
    approved_names,
    approved_versions,
    format_approved,
    is_gpu_memory_of,
    is_model,
    is_named_with_memory,
    matches_version,
    size_in_bytes,
    size_with_unit,
)
from .._core.finding import Check, Finding
from .._core.input import parse_boolean
from .._core.repair import CONFIGURE, NO_REPAIR, SERVICE
from .._core.threshold import Limits, Threshold, in_unit, pcie_generation, pcie_width
from .._core.units import format_bytes

EXPECTED_MODEL: Threshold[Approved | None] = Threshold(
    "expected_gpu_model", approved_names, None, "Each GPU's model, such as H100 SXM, or a list of approved ones."
)
EXPECTED_GPU_MEMORY: Threshold[str | None] = Threshold(
    "expected_gpu_memory", size_with_unit, None, "Each GPU's memory as it is sold, such as 80GB."
)
EXPECTED_PART_NUMBER: Threshold[Approved | None] = Threshold(
    "expected_part_number", approved_names, None, "Each GPU's part number or its first parts, or a list of them."
)
EXPECTED_DRIVER: Threshold[Approved | None] = Threshold(
    "expected_driver_version", approved_versions, None, "The driver's version or its first parts, or a list of them."
)
EXPECTED_VBIOS: Threshold[Approved | None] = Threshold(
    "expected_vbios_version", approved_versions, None, "Each GPU's VBIOS version or its first parts, or a list of them."
)
EXPECTED_INFOROM: Threshold[Approved | None] = Threshold(
    "expected_inforom_version",
    approved_versions,
    None,
    "Each GPU's InfoROM image or its first parts, or a list of them.",
)
EXPECTED_ECC: Threshold[bool | None] = Threshold("expected_ecc", parse_boolean, None, "Whether ECC must be on or off.")
EXPECTED_POWER_LIMIT: Threshold[float | None] = Threshold(
    "expected_power_limit_w", in_unit("w"), None, "Each GPU's power limit."
)
EXPECTED_PCIE_GEN: Threshold[int | None] = Threshold(
    "expected_pcie_gen", pcie_generation, None, "PCIe generation that each GPU's path must reach."
)
EXPECTED_PCIE_WIDTH: Threshold[int | None] = Threshold(
    "expected_pcie_width", pcie_width, None, "Lanes that each GPU's path must have."
)

_WRONG_PART = "Compare the delivery with the order, and have the vendor replace the GPU. Or correct the threshold."

EXPECTED = Check(
    "config.expected",
    "fail: a model, version or setting differs from the one stated; error: a stated model or memory cannot be read",
    "Nodes that differ from the plan give results that differ.",
    "Bring the node to the stated value, or correct the threshold.",
    repair=CONFIGURE,
    thresholds=(
        EXPECTED_MODEL,
        EXPECTED_GPU_MEMORY,
        EXPECTED_PART_NUMBER,
        EXPECTED_DRIVER,
        EXPECTED_VBIOS,
        EXPECTED_INFOROM,
        EXPECTED_ECC,
        EXPECTED_POWER_LIMIT,
    ),
    is_transient=True,
)


class GpuSettings(TypedDict):
    """The keys of a GPU's entry that `unexpected_settings` reads."""

    vbios_version: str | None
    ecc_enabled: bool | None
    power_limit_w: float | None
    enforced_power_limit_w: float | None


class GpuHardware(TypedDict):
    """The keys of a GPU's entry that say which hardware was delivered."""

    memory_total_bytes: int | None
    part_number: str | None
    inforom_version: str | None


class NamedGpuHardware(GpuHardware):
    name: str | None


def power_limit_in_force_w(gpu: GpuSettings) -> float | None:
    """Return the lower of the two limits. The BMC can enforce a lower limit than was set through the driver."""
    return min(filter(None, (gpu["power_limit_w"], gpu["enforced_power_limit_w"])), default=None)


def _differs(what: str, actual: object, expected: object) -> Finding:
    message = f"{what} is {actual or 'unknown'}; {expected} is expected."
    return EXPECTED.fail(message, measured=actual, limit=expected, repair=CONFIGURE if actual else NO_REPAIR)


def _unapproved_versions(*versions: tuple[str, str | None, Approved | None]) -> Iterator[Finding]:
    """Yield a failure for each (label, actual version, approved versions) whose version is not approved."""
    for what, actual, approved in versions:
        if approved and not matches_version(actual, approved):
            yield {**_differs(what, actual, format_approved(approved)), "limit": approved}


def _wrong_part(what: str, actual: str | None, expected: str, measured: object, limit: object) -> Finding:
    """Return a failure, or an error if the actual value could not be read."""
    message = f"{what} is {actual or 'unknown'}; {expected} is expected."
    if actual:
        return EXPECTED.fail(message, measured=measured, limit=limit, action=_WRONG_PART, repair=SERVICE)
    return EXPECTED.error(
        message, limit=limit, action="Run as root and with MIG off, or leave the threshold out.", repair=NO_REPAIR
    )


def unexpected_hardware(gpu: NamedGpuHardware, limits: Limits) -> Iterator[Finding]:
    """Yield a finding for each way in which the GPU is not the hardware that was ordered."""
    name, size = gpu["name"], gpu["memory_total_bytes"]
    if (models := limits[EXPECTED_MODEL]) and not is_model(name, size, models):
        yield _wrong_part("The GPU", name, format_approved(models), measured=name, limit=models)
    if stated := limits[EXPECTED_GPU_MEMORY]:
        wanted = size_in_bytes(stated)
        matches = is_gpu_memory_of(size, wanted) if size else is_named_with_memory(name, wanted)
        if not matches:
            yield _wrong_part("The GPU's memory", format_bytes(size) if size else None, stated, size, wanted)
    yield from _unapproved_versions(
        ("The part number", gpu["part_number"], limits[EXPECTED_PART_NUMBER]),
        ("The InfoROM", gpu["inforom_version"], limits[EXPECTED_INFOROM]),
    )


def unexpected_settings(gpu: GpuSettings, driver_version: str | None, limits: Limits) -> Iterator[Finding]:
    yield from _unapproved_versions(
        ("The driver", driver_version, limits[EXPECTED_DRIVER]),
        ("The VBIOS", gpu["vbios_version"], limits[EXPECTED_VBIOS]),
    )
    if (ecc := limits[EXPECTED_ECC]) is not None and bool(gpu["ecc_enabled"]) != ecc:
        finding = _differs("ECC", "on" if gpu["ecc_enabled"] else "off", "on" if ecc else "off")
        yield {**finding, "repair": []} if gpu["ecc_enabled"] is None else finding
    watts, in_force = limits[EXPECTED_POWER_LIMIT], power_limit_in_force_w(gpu)
    if watts and abs((in_force or 0) - watts) >= 1:
        yield _differs("The power limit in watts", in_force, watts)


class MaxPcieLink(TypedDict):
    """The keys of a GPU's entry that `unexpected_link` reads. `c2c` is true where NVLink-C2C replaces PCIe."""

    max_pcie_gen: int | None
    max_pcie_width: int | None
    c2c: bool | None


def unexpected_link(gpu: MaxPcieLink, limits: Limits) -> Iterator[Finding]:
    """Yield a failure if the link's highest generation or width is below the stated one. This needs no load."""
    for what, best, expected in (
        ("The highest PCIe generation", gpu["max_pcie_gen"], limits[EXPECTED_PCIE_GEN]),
        ("The widest PCIe link", gpu["max_pcie_width"], limits[EXPECTED_PCIE_WIDTH]),
    ):
        if best and expected and best < expected and not gpu["c2c"]:
            yield _differs(what, best, expected)
