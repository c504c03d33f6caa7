"""gpus.csv: a row for each GPU."""

from __future__ import annotations

import csv
import io

from ...module_utils._findings import Json
from .._fleet.samples import METRICS
from .gpus import Gpu
from .report import Report
from .text import one_line

COLUMNS = (
    "host", "host_status", "status", "index", "pci_address", "uuid", "serial", "name", "driver_version",
    "vbios_version", "tested", "pcie_gen", "pcie_width", *METRICS, "tested_bytes", "total_bytes", "bit_errors",
    "peak_power_w", "peak_temperature_c", "findings", "waived", "run", "label",
)  # fmt: skip


def csv_cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe goes first."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + one_line(value)


def _checks(host: Json, address: str | None) -> Json:
    own = [found for found in host["findings"] if found["gpu"] in (None, address) and found["status"] != "skip"]
    return {
        column: " ".join(dict.fromkeys(found["check"] for found in own if ("waived" in found) == (column == "waived")))
        for column in ("findings", "waived")
    }


def _gpu_columns(gpu: Gpu) -> Json:
    return {
        **gpu.facts,
        **gpu.verdict,
        **{metric: rate.value for metric, rate in gpu.lowest_rates().items()},
        **{key: min(gpu.known("memtest", key), default=None) for key in ("tested_bytes", "total_bytes")},
        "tested": " ".join(gpu.verdict["tested"]),
        "pcie_gen": gpu.link("gen"),
        "pcie_width": gpu.link("width"),
        "bit_errors": gpu.bit_errors(),
        "peak_power_w": gpu.peak("power_w"),
        "peak_temperature_c": gpu.peak("temperature_c"),
    }


def render_csv(report: Report) -> str:
    """A host on which no GPU was seen has one row with no GPU in it, so that it cannot be overlooked."""
    text, run = io.StringIO(), report.document["run"]
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for name, host in report.hosts.items():
        shared = {"host": name, "host_status": host["status"], "run": run["id"], "label": run["label"]}
        shared["driver_version"] = (host["info"] or {}).get("driver_version")
        for row in [_gpu_columns(gpu) for gpu in report.gpus[name] if not gpu.is_cpu] or [{"status": host["status"]}]:
            row |= shared | _checks(host, row.get("pci_address"))
            writer.writerow([csv_cell(row.get(column)) for column in COLUMNS])
    return text.getvalue()
