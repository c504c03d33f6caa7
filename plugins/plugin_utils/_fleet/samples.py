"""The values that are compared across a fleet and between runs, each with what makes it like others."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...module_utils._core.info import Info
from ...module_utils._core.metric import Method, Platform
from ...module_utils._core.record import Entry, Record, View, subject_of
from ...module_utils._core.subject import Kind, Subject
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import Sample
from .._saved.run import Host, Run

GroupKey = tuple[Kind, str, str, str]  # the kind of subject, its model, the metric and the platform


def group_key(sample: Sample) -> GroupKey:
    return sample.kind, sample.model, sample.metric, sample.platform


def model_of(entry: Entry) -> str:
    return entry["name"] or "unknown"


def platforms_of(info: Info | None) -> Callable[[Subject], Platform]:
    server, gpus = info["product"] if info else None, {gpu["pci_address"]: gpu for gpu in info["gpus"]} if info else {}
    of_the_node = Platform(server, None)
    return lambda subject: Platform(server, gpus.get(subject["id"])) if subject["kind"] == "gpu" else of_the_node


class Words(NamedTuple):
    """A value's conditions: all of them, and the last two fields of a Sample."""

    platform: str
    method: str
    sort: str


@functools.lru_cache(maxsize=256)
def _in_words(conditions: tuple[object, ...] | None) -> Words | None:
    if conditions is None:
        return None
    methods = [condition for condition in conditions if isinstance(condition, Method)]
    return Words(
        ", ".join(str(condition) for condition in conditions if condition),
        ", ".join(method.words for method in methods),
        ", ".join(method.sort for method in methods if method.sort),
    )


class Conditions(dict[Any, "Words | None"]):
    """Gives for a metric's `comparable_when` the entry's conditions in words, or None if its value is not compared.

    Each is worked out once, as metrics often share theirs.
    """

    __slots__ = ("_arguments",)

    def __init__(self, entry: Entry, view: View[Any, Any], platform: Platform) -> None:
        self._arguments = (entry, view, platform) if entry["tested"] and not entry.get("shared") else None

    def __missing__(self, comparable_when: Callable[..., tuple[object, ...] | None] | None) -> Words | None:
        words = _in_words(comparable_when(*self._arguments)) if comparable_when and self._arguments else None
        self[comparable_when] = words
        return words


class Alike(NamedTuple):
    """What samples have in common that were measured in the same way on like parts."""

    kind: Kind
    model: str
    metric: str
    platform: str
    method: str
    sort: str

    @property
    def group(self) -> GroupKey:
        return self[:4]


_ALIKE = operator.itemgetter(*map(Sample._fields.index, Alike._fields))


@dataclass
class Samples:
    """Those of one host."""

    values: list[Sample] = field(default_factory=list)
    spoiled: int = 0  # values that must not be compared, as of a GPU that was shared or overheated

    @functools.cached_property
    def alike(self) -> dict[Alike, list[Sample]]:
        found = defaultdict(list)
        for key, sample in zip(map(_ALIKE, self.values), self.values):
            found[key].append(sample)
        return {Alike(*key): own for key, own in found.items()}


def _add(samples: Samples, host: str, record: Record, info: Info | None) -> None:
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
                if (value := metric.value_in(entry, view)) is None:
                    continue
                if words := conditions[metric.comparable_when]:
                    platform, method, sort = words
                    samples.values.append(
                        Sample(
                            host,
                            subject["id"],
                            lasting_id,
                            model,
                            metric.key,
                            platform,
                            value,
                            scope.kind,
                            method,
                            sort,
                        )
                    )
                else:
                    samples.spoiled += 1


def samples_of(host: Host, records: Iterable[Record] | None = None) -> Samples:
    samples = Samples()
    for record in host.records.values() if records is None else records:
        _add(samples, host.name, record, host.info)
    return samples


def samples_by_host(run: Run) -> dict[str, Samples]:
    return {name: samples_of(host) for name, host in run.hosts.items()}
