"""The figures that the history keeps of each validation."""

from __future__ import annotations

from ...module_utils._core.subject import subject_label
from .._state.sheets import Sheet

Figures = dict[str, dict[str, float]]  # by the subject's label, and the metric
# A node has 56 links and another partner in each run. The medians of its GPUs and the rates of its ports sum them up.
_KINDS = ("node", "gpu", "port", "group")


def figures_of(sheets: list[Sheet]) -> Figures:
    figures: Figures = {}
    for sheet in (each for each in sheets if each.scope.kind in _KINDS and each.scope.metrics):
        labels = (subject_label({"kind": sheet.scope.kind, "id": each}) or "" for each in sheet.ids)
        rows = [figures.setdefault(label, {}) for label in labels]
        for metric, column in sheet.columns.items():
            for own, value in zip(rows, column):
                if value is not None:
                    own[metric.key] = metric.of_two_runs(own.get(metric.key), value)
    return figures
