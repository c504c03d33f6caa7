"""The health probe's metrics: the memory's error counts."""

from __future__ import annotations

from typing import cast

from ..._core.metric import Metric, Series
from .record import HealthGpu, HealthParameters


def _count(key: str, source: str, label: str, meaning: str) -> Metric[HealthParameters, HealthGpu]:
    return Metric(
        key,
        label,
        "",
        better="lower",
        comparable_when=None,
        value=lambda gpu, _view: cast("int | None", gpu["ecc"].get(source)) if gpu["ecc"] else None,
        series=Series(f"gpu_{key}", meaning),
    )


METRICS = (
    _count("ecc_corrected", "corrected", "Corrected ECC errors", "Corrected ECC errors since the driver loaded."),
    _count(
        "ecc_uncorrected", "uncorrected", "Uncorrectable ECC errors", "Uncorrectable errors since the driver loaded."
    ),
    _count(
        "ecc_lifetime_corrected", "lifetime_corrected", "Lifetime corrected ECC errors", "Corrected ECC errors, ever."
    ),
    _count(
        "ecc_lifetime_uncorrected",
        "lifetime_uncorrected",
        "Lifetime uncorrectable ECC errors",
        "Uncorrectable errors, ever.",
    ),
    _count(
        "remapped_rows_corrected",
        "corrected_rows",
        "Rows remapped, corrected",
        "Memory rows remapped for corrected errors.",
    ),
    _count(
        "remapped_rows_uncorrected",
        "uncorrected_rows",
        "Rows remapped, uncorrectable",
        "Memory rows remapped for uncorrectable errors.",
    ),
    _count("retired_pages", "retired_pages", "Retired pages", "Memory pages that the driver has retired."),
)
