"""metrics.prom, for node_exporter's textfile collector. Values are in base units, as Prometheus asks."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Sample

from ...module_utils._core.metric import Metric, Series
from ...module_utils._core.subject import Kind
from ...module_utils._core.units import unix_time
from ...module_utils._probes.declarations import METRICS
from .document import Document, HostReport
from .report import Report
from .subjects import Subjects
from .text import STATUS_WORDS, one_line

_PREFIX = "fleetcheck_"


class Family(NamedTuple):
    """A Prometheus metric's help text, and the names of its labels."""

    help: str
    labels: tuple[str, ...] = ()


_FAMILIES = {
    "run_info": Family("The run that these figures come from. Always 1.", ("run", "label")),
    "run_timestamp_seconds": Family("When the run started."),
    "run_partial": Family("1 if the run was stopped before the end."),
    "run_drill": Family("1 if faults were planted on purpose."),
    "run_check_mode": Family("1 if the run, or one that it was made from, was in check mode."),
    "nodes": Family("Nodes by verdict.", ("status",)),
    "gpus": Family("GPUs by verdict.", ("status",)),
    "node_status": Family("1 for the node's verdict, 0 for the others.", ("host", "status")),
    "node_findings": Family("The node's findings by check.", ("host", "check", "status", "waived")),
    "gpu_info": Family(
        "The GPU's identity and verdict. Always 1.", ("host", "gpu", "uuid", "serial", "model", "status")
    ),
}
_BASE_UNITS = {  # For each unit: the name of its base unit, and the factor that converts to the base unit.
    "GB/s": ("bytes_per_second", 1e9),
    "Gbit/s": ("bytes_per_second", 1.25e8),
    "TFLOP/s": ("flops", 1e12),
    "bytes": ("bytes", 1),
    "µs": ("seconds", 1e-6),
    "s": ("seconds", 1),
    "W": ("watts", 1),
    "MHz": ("hertz", 1e6),
    "ms": ("seconds", 1e-3),
    "°C": ("celsius", 1),
    "%": ("ratio", 0.01),
}

_Labels = dict[str, str]
_Sample = tuple[str, _Labels, float]  # the family's name, the labels and the value
_Table = tuple[Subjects, dict[int, _Labels]]  # one host's subjects of one kind, and the labels of their rows


def _labels(**labels: object) -> _Labels:
    return {key: one_line(str(value)) for key, value in labels.items() if value is not None}


def _series_and_scale(kind: Kind, metric: Metric[Any, Any]) -> tuple[Series, float]:
    """The base unit replaces the last word of the metric's key: rate_gbs becomes rate_bytes_per_second."""
    base_unit, scale = _BASE_UNITS.get(metric.unit, (None, 1))
    stem = f"{metric.key.rpartition('_')[0] or metric.key}_{base_unit}" if base_unit else metric.key
    return metric.series or Series(f"{kind}_{stem}", f"{metric.label}."), scale


def declared_families() -> dict[str, Family]:
    """Return every metric that metrics.prom can have, by its full name."""
    families = dict(_FAMILIES)
    for (kind, _key), metric in METRICS.items():
        series, _scale = _series_and_scale(kind, metric)
        subject = () if kind == "node" else (kind,)
        families[series.name] = Family(series.help, ("host", *subject, *dict(series.labels)))
    return {_PREFIX + name: family for name, family in families.items()}


def _run_samples(document: Document) -> Iterator[_Sample]:
    run = document["run"]
    yield "run_info", _labels(run=run["id"], label=run["label"]), 1
    yield "run_timestamp_seconds", {}, unix_time(run["started_at"])
    yield "run_partial", {}, int(run["partial"])
    yield "run_drill", {}, int(run["drill"])
    yield "run_check_mode", {}, int(run["check_mode"])
    for family, counts in (("nodes", document["summary"]), ("gpus", document["gpu_summary"])):
        yield from ((family, _labels(status=status), count) for status, count in counts.items())


def _node_samples(host_label: _Labels, host: HostReport) -> Iterator[_Sample]:
    yield from (("node_status", host_label | {"status": each}, int(each == host["status"])) for each in STATUS_WORDS)
    counted = Counter((found["check"], found["status"], "waived" in found) for found in host["findings"])
    for (check, status, waived), count in counted.items():
        yield "node_findings", host_label | _labels(check=check, status=status, waived=str(waived).lower()), count


def _labels_by_row(host_label: _Labels, subjects: Subjects) -> dict[int, _Labels]:
    """Return each row's labels. Of two rows with one name only the last is kept, as Prometheus refuses duplicates."""
    names = [gpu["pci_address"] or gpu["index"] for gpu in subjects.gpus] or subjects.ids
    rows = {name: row for row, name in enumerate(names)}
    return {row: host_label | _labels(**{subjects.kind: name}) for name, row in rows.items()}


def _gpu_info_samples(labels_by_row: dict[int, _Labels], gpus: Subjects) -> Iterator[_Sample]:
    for row, labels in labels_by_row.items():
        if row not in gpus.cpu_rows:
            gpu, facts = gpus.gpus[row], gpus.facts[row]
            serial, status = facts and facts["serial"], gpus.statuses[row]
            yield "gpu_info", labels | _labels(uuid=gpu["uuid"], serial=serial, model=gpu["name"], status=status), 1


def _status_samples(report: Report, hosts: dict[str, str]) -> Iterator[_Sample]:
    yield from _run_samples(report.document)
    for label, name in hosts.items():
        yield from _node_samples({"host": label}, report.hosts[name])
        if gpus := report.subjects[name].get("gpu"):
            yield from _gpu_info_samples(_labels_by_row({"host": label}, gpus), gpus)


def _metric_samples(metric: Metric[Any, Any], series: Series, scale: float, tables: list[_Table]) -> Iterator[Sample]:
    name, fixed_labels = _PREFIX + series.name, dict(series.labels)
    for subjects, labels_by_row in tables:
        if column := subjects.figures.get(metric):
            for row, labels in labels_by_row.items():
                if (value := column[row]) is not None:
                    # Scaling can leave noise in the last digit, as in 2.9999999999999997e-05.
                    yield Sample(
                        name, labels | fixed_labels if fixed_labels else labels, float(f"{value * scale:.15g}")
                    )


def _families(report: Report) -> Iterator[GaugeMetricFamily]:
    """Yield one metric family at a time to save memory, as a large fleet has half a million samples."""
    # Two host names can be equal once escaped. Only the last is kept, so that no series is repeated.
    hosts = {one_line(name): name for name in report.hosts}
    counted = {name: GaugeMetricFamily(_PREFIX + name, family.help) for name, family in _FAMILIES.items()}
    for name, labels, value in _status_samples(report, hosts):
        counted[name].add_sample(_PREFIX + name, labels, value)
    yield from counted.values()

    tables: dict[Kind, list[_Table]] = defaultdict(list)
    for label, name in hosts.items():
        for kind, subjects in report.subjects[name].items():
            tables[kind].append((subjects, _labels_by_row({"host": label}, subjects)))
    # Several of our metrics can share one Prometheus metric name, and are then told apart by a label.
    helps, by_family = {}, defaultdict(list)
    for (kind, _key), metric in METRICS.items():
        series, scale = _series_and_scale(kind, metric)
        helps[series.name] = series.help
        by_family[series.name].append(_metric_samples(metric, series, scale, tables[kind]))
    for name, samples in by_family.items():
        family = GaugeMetricFamily(_PREFIX + name, helps[name])
        family.samples.extend(itertools.chain(*samples))
        yield family


class _ReportCollector(NamedTuple):
    report: Report

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return (family for family in _families(self.report) if family.samples)


def render_metrics(report: Report) -> str:
    """Return the text of metrics.prom. Unknown values are left out."""
    return generate_latest(_ReportCollector(report)).decode()
