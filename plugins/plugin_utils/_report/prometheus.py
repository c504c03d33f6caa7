"""metrics.prom, for node_exporter's textfile collector. Values are in base units, as Prometheus asks."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...module_utils._core.metric import Metric, Series
from ...module_utils._core.subject import Kind
from ...module_utils._core.units import unix_time
from ...module_utils._probes.vocabulary import METRICS
from .document import Document, HostReport
from .report import Report
from .subjects import Examined
from .text import STATUS_WORDS, one_line

_PREFIX = "fleetcheck_"
_FAMILIES = {
    "run_info": "The run that these figures come from. Always 1.",
    "run_timestamp_seconds": "When the run started.",
    "run_partial": "1 if the run was stopped before the end.",
    "run_drill": "1 if faults were planted on purpose.",
    "run_check_mode": "1 if the run, or one that it was made from, was in check mode.",
    "nodes": "Nodes by verdict.",
    "gpus": "GPUs by verdict.",
    "node_status": "1 for the node's verdict, 0 for the others.",
    "node_findings": "The node's findings by check.",
    "gpu_info": "The GPU's identity and verdict. Always 1.",
}
_BASE_UNITS = {  # a metric's unit: the name of its base unit, and the factor that leads there
    "GB/s": ("bytes_per_second", 1e9),
    "Gbit/s": ("bytes_per_second", 1.25e8),
    "TFLOP/s": ("flops", 1e12),
    "bytes": ("bytes", 1),
    "µs": ("seconds", 1e-6),
    "s": ("seconds", 1),
    "W": ("watts", 1),
    "MHz": ("hertz", 1e6),
    "°C": ("celsius", 1),
    "%": ("ratio", 0.01),
}

_Sample = tuple[str, str, float]  # family, labels, value


def _escaped(value: object) -> str:
    return one_line(str(value)).replace("\\", "\\\\").replace('"', '\\"')


def _labels(**labels: object) -> str:
    return ",".join([f'{key}="{_escaped(value)}"' for key, value in labels.items() if value is not None])


class _Export(NamedTuple):
    family: str
    help: str
    more_labels: str
    scale: float


def _export(kind: Kind, metric: Metric[Any, Any]) -> _Export:
    """The base unit takes the place of the key's last word: rate_gbs gives rate_bytes_per_second."""
    base_unit, scale = _BASE_UNITS.get(metric.unit, (None, 1))
    stem = f"{metric.key.rpartition('_')[0] or metric.key}_{base_unit}" if base_unit else metric.key
    series = metric.series or Series(f"{kind}_{stem}", f"{metric.label}.")
    return _Export(series.name, series.help, "".join(f',{key}="{value}"' for key, value in series.labels), scale)


def _run(document: Document) -> Iterator[_Sample]:
    run = document["run"]
    yield "run_info", _labels(run=run["id"], label=run["label"]), 1
    yield "run_timestamp_seconds", "", unix_time(run["started_at"])
    yield "run_partial", "", int(run["partial"])
    yield "run_drill", "", int(run["drill"])
    yield "run_check_mode", "", int(run["check_mode"])
    for family, counts in (("nodes", document["summary"]), ("gpus", document["gpu_summary"])):
        yield from ((family, _labels(status=status), count) for status, count in counts.items())


def _node(name: str, host: HostReport) -> Iterator[_Sample]:
    yield from (("node_status", _labels(host=name, status=each), int(each == host["status"])) for each in STATUS_WORDS)
    counted = Counter((found["check"], found["status"], "waived" in found) for found in host["findings"])
    for (check, status, waived), count in counted.items():
        yield "node_findings", _labels(host=name, check=check, status=status, waived=str(waived).lower()), count


def _subject(on_host: str, examined: Examined, exports: dict[tuple[Kind, str], _Export]) -> Iterator[_Sample]:
    kind, gpu = examined.subject["kind"], examined.gpu
    which = examined.subject["id"] or (gpu and gpu["index"])
    where = on_host if which is None else f'{on_host},{kind}="{_escaped(which)}"'
    if gpu:
        serial = examined.facts and examined.facts["serial"]
        identity_labels = _labels(uuid=gpu["uuid"], serial=serial, model=gpu["name"], status=examined.status)
        yield "gpu_info", f"{where},{identity_labels}", 1
    for metric, value in examined.figures.items():
        family, _help, more_labels, scale = exports[kind, metric.key]
        yield family, where + more_labels, value * scale


def _samples(report: Report, exports: dict[tuple[Kind, str], _Export]) -> Iterator[Iterable[_Sample]]:
    yield _run(report.document)
    for name, host in report.hosts.items():
        yield _node(name, host)
        on_host = _labels(host=name)
        yield from (_subject(on_host, examined, exports) for examined in report.subjects[name] if not examined.is_cpu)


def render_metrics(report: Report) -> Iterator[str]:
    """An unknown value has no sample."""
    exports = {(kind, key): _export(kind, metric) for (kind, key), metric in METRICS.items()}
    helps = _FAMILIES | {export.family: export.help for export in exports.values()}
    families: dict[str, dict[str, float]] = {family: {} for family in helps}
    for family, labels, value in itertools.chain.from_iterable(_samples(report, exports)):
        families[family][labels and f"{{{labels}}}"] = value
    for family, series in families.items():
        if series:
            name = _PREFIX + family
            yield f"# HELP {name} {helps[family]}\n# TYPE {name} gauge\n"
            yield from (f"{name}{labels} {value:.15g}\n" for labels, value in series.items())
