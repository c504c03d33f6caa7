"""Settings that the operator stated a node must have. Judged by gpu_health, and by the fleet verdict without it."""

from __future__ import annotations

from collections.abc import Iterator

from ._findings import Check, Finding, Json
from ._thresholds import Limits

EXPECTED = Check(
    "config.expected",
    "fail: a version or setting differs from the one stated",
    "Nodes that differ from the plan give results that differ.",
    "Bring the node to the stated value, or correct the threshold.",
    ("expected_driver_version", "expected_vbios_version", "expected_ecc", "expected_power_limit_w"),
)


def _parts(version: str) -> list[str]:
    return [part.lstrip("0") for part in version.lower().split(".")]


def _differs(what: str, actual: object, expected: object) -> Finding:
    return EXPECTED.fail(f"{what} is {actual or 'unknown'}; {expected} is expected.", measured=actual, limit=expected)


def unexpected_settings(gpu: Json, driver_version: str | None, limits: Limits) -> Iterator[Finding]:
    for what, key, actual in (("The driver", "driver", driver_version), ("The VBIOS", "vbios", gpu["vbios_version"])):
        expected = limits[f"expected_{key}_version"]
        if expected and _parts(actual or "")[: len(_parts(expected))] != _parts(expected):
            yield _differs(what, actual, expected)
    if limits["expected_ecc"] is not None and bool(gpu["ecc_enabled"]) != limits["expected_ecc"]:
        yield _differs("ECC", *("on" if state else "off" for state in (gpu["ecc_enabled"], limits["expected_ecc"])))
    watts = limits["expected_power_limit_w"]
    if watts and abs((gpu["power_limit_w"] or 0) - watts) >= 1:
        yield _differs("The power limit in watts", gpu["power_limit_w"], watts)


def unexpected_link(gpu: Json, limits: Limits) -> Iterator[Finding]:
    """The best that the link can do. The PCIe probe, where it runs, judges what it does."""
    for what, words in (("gen", "The highest PCIe generation"), ("width", "The widest PCIe link")):
        best, expected = gpu[f"max_pcie_{what}"], limits[f"expected_pcie_{what}"]
        if best and expected and best < expected and not gpu["c2c"]:
            yield _differs(words, best, expected)
