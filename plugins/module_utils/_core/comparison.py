"""What one record cannot settle alone, and the controller judges against other nodes or an earlier run.

Traits: versions, counts and settings on which like nodes should agree.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, Union

from .finding import Check, Finding
from .record import Record
from .subject import Subject
from .threshold import Limits, Threshold

S = TypeVar("S")


@dataclass(frozen=True)
class Trait(Generic[S]):
    key: str
    label: str  # as it stands in "The ... is 3"
    values: Callable[[S], Iterable[object]]  # one for the node, or one for each GPU; None where unknown
    threshold: Threshold[Any] | None = None  # If the user states this, the nodes' majority no longer decides.
    by_server: bool = False  # Like nodes must be of one server model too, and not only of one GPU model.
    tolerance: float = 0  # Numbers that differ by less than this share count as equal.
    unique: bool = False  # Each node has its own, so it is compared only with that node's in the baseline.


Feature = Union[str, float, None]  # None where a node lacks it


class Majority(NamedTuple):
    value: Feature
    agreeing: int
    voters: int

    def __str__(self) -> str:
        return f"{self.agreeing:,} of {self.voters:,} like nodes"


class Twins(NamedTuple):
    """What the nodes with one model of GPU and of server have."""

    commonest: Mapping[str, Majority]  # by feature
    voters: int
    agree_percent: float
    usual_features: tuple[str, ...]  # those whose commonest value is not None

    def agreed(self, feature: str) -> Majority | None:
        """None unless enough of them agree. They may agree in lacking it."""
        majority = self.commonest.get(feature, Majority(None, self.voters, self.voters))
        return majority if self.voters and 100 * majority.agreeing >= self.agree_percent * self.voters else None


NO_TWINS = Twins({}, 0, 100, ())


@dataclass(frozen=True)
class TwinRules:
    """Rules that run again once a node's twins are known, and may then drop a warning or make it a failure."""

    features: Callable[[Record], Mapping[str, Feature] | None]  # None if the record cannot tell
    judge: Callable[[Record, Twins], Iterable[Finding]]
    checks: tuple[Check, ...]  # What `judge` finds takes the place of the record's own findings of these.


class CounterReading(NamedTuple):
    """One subject's error counters."""

    subject: Subject
    model: str | None
    lifetime: str  # Counts are compared only while this is the same. It names the part and, if that matters, the boot.
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Counters:
    """Error counters whose growth from one run to the next is judged."""

    read: Callable[[Record], Iterable[CounterReading]]
    judge: Callable[[Mapping[str, int], float, Limits], Iterable[Finding]]  # (what grew, in how many seconds)
    in_place_of: tuple[Check, ...] = ()  # A finding of growth says more than these do of the same subject.
    lasting: tuple[str, ...] = ()  # No reset clears these, so one that falls was not reset, and has nothing new.
