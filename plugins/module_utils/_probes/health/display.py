"""What the page shows of a GPU at rest."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.panel import Fact, Panel
from ..._core.units import with_unit
from .record import HealthGpu, HealthView


def _counts(*counts: tuple[int | None, str]) -> str | None:
    return ", ".join(f"{count:,} {word}" for count, word in counts if count is not None) or None


def panels(gpu: HealthGpu, _view: HealthView) -> Iterator[Panel]:
    yield Fact("Temperature at rest", with_unit(gpu["temperature_c"], "°C"))
    if ecc := gpu["ecc"]:
        yield Fact("ECC errors", _counts((ecc["corrected"], "corrected"), (ecc["uncorrected"], "uncorrected")))
        rows = _counts((ecc["corrected_rows"], "correctable"), (ecc["uncorrected_rows"], "uncorrectable"))
        yield Fact("Remapped rows", rows)
    if (links := gpu["nvlink"]) and links["up"] is not None:
        yield Fact("NVLinks", f"{links['up']} up, {len(links['down'])} down")
    yield Fact("MIG instances", gpu["mig_instances"])
