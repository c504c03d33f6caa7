"""A run, as the sum of its events. The play, the callback and playbook report all build it the same way."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...module_utils._findings import Json

SCHEMA = 1
_NO_PLAN: Json = {"level": None, "probes": [], "thresholds": {}, "model_thresholds": {}, "waivers": [], "at": None}


@dataclass
class Host:
    name: str
    plan: Json = field(default_factory=lambda: dict(_NO_PLAN))
    info: Json | None = None
    records: dict[str, Json] = field(default_factory=dict)  # by probe; a probe's second record is "<probe>_2"
    problems: list[Json] = field(default_factory=list)
    verdict: Json | None = None  # what the play was told, if it got that far

    def add_record(self, record: Json) -> None:
        # An async task's result arrives twice. A second run of a probe never hides the first.
        if record not in self.records.values():
            keys = (record["probe"] + (f"_{count}" if count > 1 else "") for count in itertools.count(1))
            self.records[next(key for key in keys if key not in self.records)] = record
            self.verdict = None

    def events(self) -> Iterator[Json]:
        yield {"event": "plan", "host": self.name, "plan": self.plan}
        if self.info:
            yield {"event": "info", "host": self.name, "info": self.info}
        yield from ({"event": "record", "host": self.name, "record": record} for record in self.records.values())
        yield from ({"event": "problem", "host": self.name, "problem": problem} for problem in self.problems)


@dataclass
class Run:
    header: Json = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    baseline: Json | None = None
    ending: Json | None = None

    @property
    def partial(self) -> bool:
        return not self.ending or bool(self.ending["partial"])

    def apply(self, events: Iterable[Json]) -> Run:
        for event in events:
            kind = event["event"]
            if kind == "run":
                self.header = event["run"]
            elif kind == "baseline":
                self.baseline = event["baseline"]
            elif kind == "end":
                self.ending = event["end"]
            elif kind == "untarget":
                self.hosts.pop(event["host"], None)
            elif kind == "plan":  # A new validation of a host replaces all that was known of it.
                self.hosts[event["host"]] = Host(
                    event["host"], {key: event["plan"].get(key, absent) for key, absent in _NO_PLAN.items()}
                )
            else:
                self._apply_to_host(self.hosts.setdefault(event["host"], Host(event["host"])), kind, event)
        return self

    @staticmethod
    def _apply_to_host(host: Host, kind: str, event: Json) -> None:
        if kind == "info":
            host.info = event["info"]
        elif kind == "record":
            host.add_record(event["record"])
        elif kind == "problem":
            host.problems.append(event["problem"])
            host.verdict = None
        elif kind == "verdict":
            host.verdict = event["verdict"]
