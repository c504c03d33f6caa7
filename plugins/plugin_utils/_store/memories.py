"""What the history holds of a host's parts now: their tracks, their last counts and their recent figures."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...module_utils._core.subject import subject_label
from ...module_utils._judging.history_checks import BASELINE_SINCE
from .._judge.growth import count_key, counts_of
from .._judge.machines import gpu_slots
from .._runs.past import Count, Machine, Recent
from .._runs.run import Host
from .._state.limits import limits_of_host
from .database import keep_memory, memory_of
from .figures import Figures
from .stays import last_host_of
from .tracks import Tracks

_RECENT = 5


@dataclass
class _Memory:
    """All is by the part's name: a GPU's UUID, or else the subject's label."""

    tracks: Tracks = field(default_factory=Tracks)
    counts: dict[str, dict[str, Count]] = field(default_factory=dict)  # and then by count_key
    recent: Recent = field(default_factory=dict)

    def take_out(self, name: str) -> _Memory:
        return _Memory(self.tracks.take_out(name), {name: self.counts.pop(name, {})}, {name: self.recent.pop(name, {})})

    def put_in(self, other: _Memory) -> None:
        self.tracks.put_in(other.tracks)
        self.counts |= other.counts
        self.recent |= other.recent


def _load(database: sqlite3.Connection, owner: str) -> _Memory:
    if not (saved := memory_of(database, owner)):
        return _Memory()
    tracks, counts, recent = saved
    return _Memory(Tracks(tracks), counts, recent)


def _memory_of_a_newcomer(database: sqlite3.Connection, uuid: str) -> _Memory:
    """Its last host has it, unless a run has since found that host without it."""
    host = last_host_of(database, uuid)
    there = _load(database, f"host {host}") if host else _Memory()
    return there.take_out(uuid) if uuid in there.recent else _load(database, uuid)


class Memories:
    def __init__(
        self, database: sqlite3.Connection, host: Host, before: Machine | None, now: Machine | None, is_new: bool
    ) -> None:
        """`before` and `now` are what the host's name stands for. `is_new` says that they are two machines."""
        self._database, self._host = database, host
        earlier, here = (gpu_slots(machine) if machine else {} for machine in (before, now))
        self._names: dict[str | None, str] = {slot: uuid for uuid, slot in here.items()}
        own = _load(database, f"host {host.name}")
        self._departed = {uuid: own.take_out(uuid) for uuid in earlier.keys() - here.keys()}
        self._own = _Memory() if is_new else own
        for uuid in here if is_new else here.keys() - earlier.keys():
            self._own.put_in(_memory_of_a_newcomer(database, uuid))
        self.tracks = self._own.tracks
        if since := limits_of_host(host)[BASELINE_SINCE]:
            self.tracks.forget_before(since)

    def _name(self, label: str | None) -> str:
        return self._names.get(label or None, label or "")

    def _counts(self) -> Iterator[tuple[dict[str, Count], str, Count]]:
        for record, counted in counts_of(self._host):
            known = self._own.counts.setdefault(self._name(subject_label(counted.subject)), {})
            yield (
                known,
                count_key(record["probe"], counted.lifetime),
                {"at": record["started_at"], "counts": dict(counted.counts)},
            )

    def changed_counts(self) -> dict[str, Count]:
        """The earlier counts, where they differ from the host's."""
        return {
            key: known[key]
            for known, key, now in self._counts()
            if key in known and known[key]["counts"] != now["counts"]
        }

    def recent(self) -> Recent:
        slots = {uuid: slot or "" for slot, uuid in self._names.items()}
        return {slots.get(name, name): values for name, values in self._own.recent.items() if values}

    def _write(self, owner: str, memory: _Memory) -> None:
        keep_memory(self._database, owner, [memory.tracks.saved(), memory.counts, memory.recent])

    def save(self, figures: Figures) -> None:
        for known, key, now in self._counts():
            if key in known and not self._host.past:  # Its run did not judge the growth, so the next one must.
                continue
            if key in known:  # A counter that could not be read this time is compared with its older count next time.
                now["counts"] = known[key]["counts"] | now["counts"]
            else:  # The probe's counters have begun a new life, as after a boot.
                for ended in [each for each in known if each.split()[0] == key.split()[0]]:
                    del known[ended]
            known[key] = now
        for label, values in figures.items():
            recent = self._own.recent.setdefault(self._name(label), {})
            for metric, value in values.items():
                latest = str(value)
                if (earlier := recent.setdefault(metric, latest)) != latest:  # Most never change, and are kept once.
                    kept = earlier if earlier.count(" ") < _RECENT - 1 else earlier.partition(" ")[2]
                    recent[metric] = f"{kept} {latest}"
        self._write(f"host {self._host.name}", self._own)
        for uuid, memory in self._departed.items():
            if last_host_of(self._database, uuid) == self._host.name:
                self._write(uuid, memory)
