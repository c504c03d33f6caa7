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
    label: str  # the trait's name in a message, such as "driver version"
    # Returns one value for the node, or one for each GPU. An unknown value is None.
    values: Callable[[S], Iterable[object]]
    # If the user sets this threshold, it states the right value, and the majority is not used.
    threshold: Threshold[Any] | None = None
    by_server: bool = False  # Compare only nodes that have the same server model, as well as the same GPU model.
    tolerance: float = 0  # Numbers that differ by less than this fraction count as equal. 0.01 is 1%.
    # Every node has its own value, such as a serial number. It is compared only with the same node's value in the
    # baseline run.
    unique: bool = False
    # Set if the trait is a version, so that a change is an event in the machine's life. It returns each part's version,
    # keyed by what identifies the part, such as a UUID. The node's own key is "". An unknown key or version is None.
    versions: Callable[[S], Mapping[str | None, str | None]] | None = None


def no_drift(_source: object) -> Iterable[object]:
    """The `values` of a version that is compared only with the same part's earlier one, and not with other nodes."""
    return ()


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
        """Return the feature's commonest value, or None if too few nodes have that value.

        A majority whose `value` is None means that most nodes lack the feature.
        """
        majority = self.commonest.get(feature, Majority(None, self.voters, self.voters))
        return majority if self.voters and 100 * majority.agreeing >= self.agree_percent * self.voters else None


NO_TWINS = Twins({}, 0, 100, ())


@dataclass(frozen=True)
class TwinRules:
    """Rules that the controller runs again once it can compare a node with its twins: the nodes of the same model.

    For example, a port that is down matters more if the same port is up on all twins.
    """

    # Returns the node's properties to compare, by name, or None if the record does not show them.
    features: Callable[[Record], Mapping[str, Feature] | None]
    judge: Callable[[Record, Twins], Iterable[Finding]]
    checks: tuple[Check, ...]  # The findings from `judge` replace the node's own findings of these checks.


class CounterReading(NamedTuple):
    """One subject's error counters."""

    subject: Subject
    model: str | None
    # Counts from two runs are compared only if this text is the same in both. It identifies the part. For counters that
    # a reboot resets, it also identifies the boot.
    lifetime: str
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Counters:
    """Error counters whose growth from one run to the next is judged."""

    read: Callable[[Record], Iterable[CounterReading]]
    # Takes each counter's growth, the seconds between the two runs, and the thresholds.
    judge: Callable[[Mapping[str, int], float, Limits], Iterable[Finding]]
    # If `judge` gives a finding for a subject, that subject's findings from these checks are dropped.
    in_place_of: tuple[Check, ...] = ()
    # The names of the counters that are never reset. If one of them falls anyway, its growth counts as zero.
    lasting: tuple[str, ...] = ()
    # Like `judge`, but only for the limits that are per day. It gets the growth over all runs of up to a day, because
    # hourly runs would otherwise allow a day's errors in each hour.
    judge_daily: Callable[[Mapping[str, int], float, Limits], Iterable[Finding]] | None = None
