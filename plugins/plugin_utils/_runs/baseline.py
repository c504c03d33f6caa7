"""An earlier run, boiled down to what a later one is compared with. It is saved in the later run."""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

from ...module_utils._core.comparison import Feature
from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import Status
from ...module_utils._core.subject import Kind, Subject

Traits = dict[str, Any]  # a node's `model`, and each of its versions and settings as text or None
Features = dict[str, dict[str, Feature]]  # by probe, what its twin rules compare


class Sample(NamedTuple):
    """One subject's value of one metric. It is saved as a list, so new fields go last and have a default."""

    host: str
    id: str | None
    lasting_id: str | None  # the same from run to run: a GPU's UUID, or else the host and the id
    model: str
    metric: str
    platform: str  # all else that must be equal for two values to be compared
    value: float
    kind: Kind = "gpu"
    method: str = ""  # the conditions that the test's options set
    sort: str = ""  # what must be equal of them for the part's own values to be compared at all

    @property
    def subject(self) -> Subject:
        return {"kind": self.kind, "id": self.id}


class EarlierGpu(TypedDict):
    host: str
    pci_address: str | None
    uuid: str
    status: Status


class Counts(TypedDict):
    """The error counters that one probe read on one host."""

    at: str
    ended: Moment
    by_lifetime: dict[str, dict[str, int]]


class Baseline(TypedDict):
    runs: list[str]
    samples: list[list[Any]]
    traits: dict[str, Traits]
    gpus: list[EarlierGpu]
    features: dict[str, Features]  # by host
    counts: dict[str, dict[str, Counts]]  # by host, and then by probe
    serials: dict[str, str | None]  # by UUID


def saved_samples(saved: list[list[Any]]) -> list[Sample]:
    return [Sample(*fields[: len(Sample._fields)]) for fields in saved]
