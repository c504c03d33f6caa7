"""The figures that the history keeps of each validation."""

from __future__ import annotations

from typing import Any

from ...module_utils._core.record import View, subject_of
from ...module_utils._core.subject import subject_label
from ...module_utils._probes.catalog import PROBES
from .._saved.run import Host

Figures = dict[str, dict[str, float]]  # by the subject's label, and the metric
# A node has 56 links and another partner in each run. The medians of its GPUs and the rates of its ports sum them up.
_KINDS = ("node", "gpu", "port", "group")


def figures_of(host: Host) -> Figures:
    figures: Figures = {}
    for record in host.records.values():
        for scope in PROBES[record["probe"]].scopes:
            if scope.kind not in _KINDS or not scope.metrics:
                continue
            view: View[Any, Any] = View(record, scope.kind)
            for entry in view.peers:
                own = figures.setdefault(subject_label(subject_of(scope.kind, entry)) or "", {})
                for metric in scope.metrics:
                    if (value := metric.value_in(entry, view)) is None:
                        continue
                    if (other := own.get(metric.key)) is not None:  # The probe ran twice.
                        value = value + other if metric.adds_up else value if metric.is_worse(value, other) else other
                    own[metric.key] = value
    return figures
