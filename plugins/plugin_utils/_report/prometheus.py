"""metrics.prom, for node_exporter's textfile collector. Values are in base units, as Prometheus asks."""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...module_utils._core.metric import Metric, Series
from ...module_utils._core.subject import Kind
from ...module_utils._core.units import unix_time
from ...module_utils._probes.vocabulary import METRICS
from .document import Document, HostReport
from .report import Report
from .subjects import Subjects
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


def _node(on_host: str, host: HostReport) -> Iterator[_Sample]:
    yield from (("node_status", f'{on_host},status="{each}"', int(each == host["status"])) for each in STATUS_WORDS)
    counted = Counter((found["check"], found["status"], "waived" in found) for found in host["findings"])
    for (check, status, waived), count in counted.items():
        yield "node_findings", f"{on_host},{_labels(check=check, status=status, waived=str(waived).lower())}", count


@functools.lru_cache(maxsize=64)  # Most nodes have the links and ports of the node before.
def _own_labels(kind: Kind, names: tuple[object, ...]) -> list[str | None]:
    """None for a subject that would repeat another's series, which Prometheus refuses."""
    labels = ["" if name is None else f',{kind}="{_escaped(name)}"' for name in names]
    last = {own: row for row, own in enumerate(labels)}
    return [own if last[own] == row else None for row, own in enumerate(labels)]


def _labels_of(subjects: Subjects) -> list[str | None]:
    of_gpus = [gpu["pci_address"] or gpu["index"] for gpu in subjects.gpus]
    return _own_labels(subjects.kind, tuple(of_gpus or subjects.ids))


def _gpu_infos(on_host: str, subjects: Subjects) -> Iterator[_Sample]:
    for row, (own, gpu, facts) in enumerate(zip(_labels_of(subjects), subjects.gpus, subjects.facts)):
        if own is not None and row not in subjects.cpu_rows:
            serial, status = facts and facts["serial"], subjects.statuses[row]
            identity = _labels(uuid=gpu["uuid"], serial=serial, model=gpu["name"], status=status)
            yield "gpu_info", f"{on_host}{own},{identity}", 1


@functools.lru_cache(maxsize=16384)  # Like parts have like figures, and so many digits are slow to work out.
def _number(value: float) -> str:
    """With the line's end."""
    return f"{value:.15g}\n"


_Table = tuple[str, list["str | None"], Subjects]  # after the label of its host, and that of each row


def _measured(tables: list[_Table], metric: Metric[Any, Any], export: _Export) -> Iterator[str]:
    """The lines of one host at a time."""
    scale, end = export.scale, export.more_labels + "} "
    for on_host, labels, subjects in tables:
        if column := subjects.figures.get(metric):
            start = f"{_PREFIX}{export.family}{{{on_host}"
            yield "".join(
                [
                    f"{start}{own}{end}{_number(value * scale)}"
                    for own, value in zip(labels, column)
                    if value is not None and own is not None
                ]
            )


def _family(name: str, help_text: str, lines: Iterable[str]) -> Iterator[str]:
    lines = filter(None, lines)
    if first := next(lines, None):
        yield f"# HELP {_PREFIX}{name} {help_text}\n# TYPE {_PREFIX}{name} gauge\n{first}"
        yield from lines


def _counted(report: Report, hosts: dict[str, str]) -> Iterator[_Sample]:
    yield from _run(report.document)
    for on_host, name in hosts.items():
        yield from _node(on_host, report.hosts[name])
        if gpus := report.subjects[name].get("gpu"):
            yield from _gpu_infos(on_host, gpus)


def render_metrics(report: Report) -> Iterator[str]:
    """An unknown value has no sample."""
    hosts = {_labels(host=name): name for name in report.hosts}
    lines: dict[str, list[Iterable[str]]] = defaultdict(list)
    helps, tables = dict(_FAMILIES), defaultdict(list)
    for family, labels, value in _counted(report, hosts):
        lines[family].append([f"{_PREFIX}{family}{labels and f'{{{labels}}}'} {_number(value)}"])
    for on_host, name in hosts.items():
        for kind, subjects in report.subjects[name].items():
            tables[kind].append((on_host, _labels_of(subjects), subjects))
    for (kind, _key), metric in METRICS.items():
        export = _export(kind, metric)
        helps[export.family] = export.help
        lines[export.family].append(_measured(tables[kind], metric, export))
    for family, help_text in helps.items():
        yield from _family(family, help_text, itertools.chain.from_iterable(lines[family]))
