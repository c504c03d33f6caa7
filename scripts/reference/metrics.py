"""docs/metrics.md, from the declared Prometheus metrics and CSV columns."""

from __future__ import annotations

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import Kind
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import METRICS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts import metrics as fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report import csv_files, prometheus

from .markdown import code, table

_INTRODUCTION = """\
# Metrics

`fleet.prom` describes every known host as it stands, and is the file to [alert](alerts.md) on. `metrics.prom` and
the CSV files describe [one run](report.md). All Prometheus metrics are gauges, and an unknown value has no sample.
`make docs` generates this page from the code.
"""


def _families(families: dict[str, prometheus.Family]) -> str:
    rows = [(f"`{name}`", code(family.labels), family.help) for name, family in families.items()]
    return table(("Name", "Labels", "Value"), rows)


def _csv_file(kind: Kind) -> str:
    metrics = [(f"`{key}`", metric.label, metric.unit) for (of, key), metric in METRICS.items() if of == kind]
    columns = code(csv_files.column_names(kind))
    return f"### {kind}s.csv\n\nThe columns, in order: {columns}.\n\n{table(('Metric', 'Meaning', 'Unit'), metrics)}"


def render() -> str:
    sections = [
        _INTRODUCTION,
        f"## fleet.prom\n\n{_families(fleet.declared_families())}",
        f"## metrics.prom\n\n{_families(prometheus.declared_families())}",
        "## CSV files\n",
        _csv_file("gpu"),
        *map(_csv_file, csv_files.OTHER_KINDS),
    ]
    return "\n".join(sections)
