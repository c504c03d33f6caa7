"""What a probe declares so that the controller can compare a node with other nodes, or with its earlier runs.

"Like nodes", or "twins", are nodes of the same model, which should therefore be set up alike.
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
    """A version, count or setting on which like nodes should agree, such as the driver's version.

    A node that differs from the majority gets a drift finding.
    """

    key: str
    label: str  # its name in a message, such as "driver version"
    values: Callable[[S], Iterable[object]]  # one for the node, or one for each GPU; None where unknown
    threshold: Threshold[Any] | None = None  # If the user sets this threshold, it replaces the majority's value.
    by_server: bool = False  # Compare only nodes that have the same server model, as well as the same GPU model.
    tolerance: float = 0  # Numbers that differ by less than this share count as equal.
    unique: bool = False  # Every node has a different value, so a node is compared only with itself in the baseline.


# The value of one property of a node, such as a port's rate. None if the node lacks the property.
Feature = Union[str, float, None]


class Majority(NamedTuple):
    """The commonest value of a feature among like nodes, and how many of those nodes have that value."""

    value: Feature
    agreeing: int
    voters: int

    def __str__(self) -> str:
        return f"{self.agreeing:,} of {self.voters:,} like nodes"


class Twins(NamedTuple):
    """The commonest value of each feature among the nodes that share one GPU model and one server model."""

    commonest: Mapping[str, Majority]  # by feature
    voters: int
    agree_percent: float
    usual_features: tuple[str, ...]  # the features whose commonest value is not None

    def agreed(self, feature: str) -> Majority | None:
        """Return the majority for a feature, or None if too few nodes agree. Nodes can agree that they lack it."""
        majority = self.commonest.get(feature, Majority(None, self.voters, self.voters))
        return majority if self.voters and 100 * majority.agreeing >= self.agree_percent * self.voters else None


NO_TWINS = Twins({}, 0, 100, ())


@dataclass(frozen=True)
class TwinRules:
    """Rules that the controller runs again once it knows a node's twins.

    For example, a port that is down matters more if the same port is up on all like nodes.
    """

    features: Callable[[Record], Mapping[str, Feature] | None]  # None if the record cannot tell
    judge: Callable[[Record, Twins], Iterable[Finding]]
    checks: tuple[Check, ...]  # The findings from `judge` replace the node's own findings of these checks.


class CounterReading(NamedTuple):
    """One subject's error counters."""

    subject: Subject
    model: str | None
    # Two counts are compared only if this text is equal. It identifies the part, and also the boot if a reboot resets
    # the counters.
    lifetime: str
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Counters:
    """Error counters whose growth from one run to the next is judged."""

    read: Callable[[Record], Iterable[CounterReading]]
    judge: Callable[[Mapping[str, int], float, Limits], Iterable[Finding]]  # (growth by counter, seconds, limits)
    in_place_of: tuple[Check, ...] = ()  # A finding about growth replaces the same subject's findings of these checks.
    # The counters that no reset clears. If such a counter falls, its growth counts as zero.
    lasting: tuple[str, ...] = ()
