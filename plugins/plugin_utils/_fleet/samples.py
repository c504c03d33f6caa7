"""The values that are compared across a fleet and between runs, each with what makes it like others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ...module_utils._core.info import Info
from ...module_utils._core.metric import Platform
from ...module_utils._core.record import Entry, Record, View, subject_of
from ...module_utils._core.subject import Kind, Subject
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import Sample
from .._saved.run import Host

GroupKey = tuple[Kind, str, str, str]  # the kind of subject, its model, the metric and the platform


def group_key(sample: Sample) -> GroupKey:
    return sample.kind, sample.model, sample.metric, sample.platform


def model_of(entry: Entry) -> str:
    return entry["name"] or "unknown"


def platforms_of(info: Info | None) -> Callable[[Subject], Platform]:
    server, gpus = info["product"] if info else None, {gpu["pci_address"]: gpu for gpu in info["gpus"]} if info else {}
    of_the_node = Platform(server, None)
    return lambda subject: Platform(server, gpus.get(subject["id"])) if subject["kind"] == "gpu" else of_the_node


@functools.lru_cache(maxsize=256)
def _in_words(conditions: tuple[object, ...] | None) -> str | None:
    return None if conditions is None else ", ".join(str(condition) for condition in conditions if condition)


class Conditions(dict[Any, "str | None"]):
    """Gives for a metric's `comparable_when` the entry's conditions in words, or None if its value is not compared.

    Each is worked out once, as metrics often share theirs.
    """

    __slots__ = ("_arguments",)

    def __init__(self, entry: Entry, view: View[Any, Any], platform: Platform) -> None:
        self._arguments = (entry, view, platform) if entry["tested"] and not entry.get("shared") else None

    def __missing__(self, comparable_when: Callable[..., tuple[object, ...] | None] | None) -> str | None:
        words = _in_words(comparable_when(*self._arguments)) if comparable_when and self._arguments else None
        self[comparable_when] = words
        return words


def samples_in(host: str, record: Record, info: Info | None) -> Iterator[Sample]:
    for scope in PROBES[record["probe"]].scopes:
        if not (metrics := [metric for metric in scope.metrics if metric.comparable_when]):
            continue
        view: View[Any, Any] = View(record, scope.kind)
        platform_of = platforms_of(info)
        for entry in view.peers:
            subject, model = subject_of(scope.kind, entry), model_of(entry)
            lasting_id = entry["uuid"] if scope.kind == "gpu" else f"{host} {subject['id']}"
            conditions = Conditions(entry, view, platform_of(subject))
            for metric in metrics:
                value = metric.value_in(entry, view)
                if value is not None and (words := conditions[metric.comparable_when]) is not None:
                    yield Sample(host, subject["id"], lasting_id, model, metric.key, words, value, scope.kind)


def samples_of(host: Host) -> list[Sample]:
    return [sample for record in host.records.values() for sample in samples_in(host.name, record, host.info)]
