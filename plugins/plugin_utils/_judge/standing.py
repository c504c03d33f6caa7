"""The failures that stand, as one validation after another opens and clears them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...module_utils._core.subject import subject_label
from ...module_utils._core.untyped import to_json
from .._runs.past import Failure, Machine
from .clearing import clears, covers, place_of
from .failures import failures_of
from .machines import gpu_slots
from .visit import Visit


def _fault(failure: Failure) -> list[object]:
    """Equal for two sights of one fault."""
    finding = failure["finding"]
    place = None if failure["follows"] else [failure["host"], subject_label(finding["subject"])]
    metrics = sorted({bar["metric"] for bar in finding.get("bars", ())})
    return [place, failure["part"], failure["probe"], finding["check"], finding["status"], failure["weight"], metrics]


def key_of(failure: Failure) -> str:
    parameters = sorted((name, str(value)) for name, value in (failure["parameters"] or {}).items())
    return to_json([failure["run"], failure["at"], _fault(failure), parameters])


def _asks_as_much(failure: Failure, other: Failure) -> bool:
    """Whatever clears the one would clear the other."""
    return (
        covers(failure["probe"], failure["parameters"], other["parameters"])
        and set(failure["beside"]) >= set(other["beside"])
        and failure["finding"].get("bars") == other["finding"].get("bars")
        and failure["log_read"] >= other["log_read"]
        and failure["shared"] <= other["shared"]
        and failure["check_skipped"] <= other["check_skipped"]
    )


class Closed(NamedTuple):
    failure: Failure
    run: str
    at: str
    cleared: bool  # Otherwise the run found it again, and its own failure has taken over.


class Standing:
    def __init__(self, failures: Iterable[Failure] = ()) -> None:
        self.open: dict[str, Failure] = {}
        self.changed: set[str] = set()  # the keys of those that were opened or seen again
        self.closed: dict[str, Closed] = {}
        self._near: dict[str | None, dict[str, None]] = defaultdict(dict)  # keys, by host name and by part
        for failure in failures:
            self._enter(failure)

    def _enter(self, failure: Failure) -> str:
        self.open[key := key_of(failure)] = failure
        uuids = gpu_slots(failure["machine"]) if failure["machine"] else ()
        for name in [failure["part"]] if failure["follows"] else [failure["host"], *uuids]:
            self._near[name][key] = None
        return key

    def _keys(self, host: str, machine: Machine | None) -> list[str]:
        names = [host, *(part["identity"] for part in (machine["parts"] if machine else ()))]
        keys = dict.fromkeys(key for name in names for key in self._near.get(name, ()))
        return [key for key in keys if key in self.open and place_of(self.open[key], host, machine)]

    def concerning(self, host: str, machine: Machine | None) -> list[Failure]:
        return [self.open[key] for key in self._keys(host, machine)]

    def clear(self, visit: Visit) -> None:
        for key in self._keys(visit.host.name, visit.machine):
            if clears(visit, self.open[key]):
                self.closed[key] = Closed(self.open.pop(key), visit.run, visit.at, True)

    def add(self, failure: Failure) -> None:
        """A lighter test that finds a fault again never takes the place of the harder one."""
        if key_of(failure) in self.closed:
            return
        near = self._keys(failure["host"], failure["machine"])
        same = {key: self.open[key] for key in near if _fault(self.open[key]) == _fault(failure)}
        for key, known in same.items():
            takes_over = failure["at"] >= known["at"] and key != key_of(failure) and _asks_as_much(failure, known)
            if not takes_over and _asks_as_much(known, failure):
                since, seen = min(known["since"], failure["since"]), max(known["seen"], failure["seen"])
                self.changed.add(self._enter({**known, "since": since, "seen": seen}))
                return
        for key, known in same.items():
            if key != key_of(failure) and _asks_as_much(failure, known):
                self.closed[key] = Closed(self.open.pop(key), failure["run"], failure["at"], False)
                since, seen = min(known["since"], failure["since"]), max(known["seen"], failure["seen"])
                failure = {**failure, "since": since, "seen": seen}
        self.changed.add(self._enter(failure))

    def take(self, visit: Visit) -> None:
        self.clear(visit)
        for failure in failures_of(visit):
            self.add(failure)
