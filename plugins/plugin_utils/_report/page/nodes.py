"""Each node's cell on the map and its row in the table."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ....module_utils._findings import Json, severity
from ..gpus import Gpu
from ..report import Report

_COLUMNS = ("h2d_gbs", "bandwidth_gbs", "fp16_tflops")


class NodeRow(NamedTuple):
    place: int  # in the order of names, which the map and the embedded details share
    name: str
    status: str
    severity: int
    gpu_statuses: list[str]
    model: str
    driver: str
    lowest: list[float | None]
    hottest: float | None
    causes: list[int]
    checks: list[str]


def _known(gpus: list[Gpu], name: str) -> list[float]:
    return [gpu.figures[name] for gpu in gpus if name in gpu.figures]


def _row(place: int, name: str, host: Json, gpus: list[Gpu], causes: list[int], checks: list[str]) -> NodeRow:
    return NodeRow(
        place,
        name,
        host["status"],
        severity(host["status"]),
        gpu_statuses=[gpu["status"] for gpu in host["gpus"]],
        model=" + ".join(dict.fromkeys(gpu["name"] for gpu in host["gpus"] if gpu["name"])),
        driver=(host["info"] or {}).get("driver_version") or "",
        lowest=[min(_known(gpus, metric), default=None) for metric in _COLUMNS],
        hottest=max(_known(gpus, "peak_temperature_c"), default=None),
        causes=causes,
        checks=checks,
    )


def node_rows(report: Report) -> list[NodeRow]:
    causes: dict[str, list[int]] = defaultdict(list)
    for number, cause in enumerate(report.causes):
        for name in cause.hosts:
            causes[name].append(number)
    rows = []
    for place, (name, host) in enumerate(report.hosts.items()):
        own = (report.causes[number] for number in causes[name])
        checks = dict.fromkeys(cause.check + " (waived)" * cause.waived for cause in own if cause.status != "skip")
        gpus = [gpu for gpu in report.gpus[name] if not gpu.is_cpu]
        rows.append(_row(place, name, host, gpus, causes[name], list(checks)))
    return rows
