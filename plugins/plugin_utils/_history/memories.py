"""What the history holds of each part now: its tracks, its last counts and its recent figures."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import TypedDict

from ...module_utils._core.subject import subject_label
from ...module_utils._judging.history_checks import BASELINE_SINCE
from .._fleet.growth import count_key, counts_of
from .._fleet.limits import limits_of_host
from .._fleet.machines import gpu_slots
from .._fleet.samples import Samples
from .._saved.baseline import Sample
from .._saved.past import Count, Machine, Recent
from .._saved.run import Host
from .database import packed, unpacked
from .figures import Figures
from .tracks import Paired, Tracks, paired

_RECENT = 5
_MOST_COUNTS = 200  # A port's counts last for one boot, so old ones would pile up.


class _Memory(TypedDict):
    tracks: Tracks
    counts: dict[str, Count]
    recent: Recent


class Memories:
    """Those of one host. A GPU's are under its UUID, so that they move with it."""

    def __init__(self, database: sqlite3.Connection, host: Host, machine: Machine | None, is_new: bool) -> None:
        """`is_new` says that the host's name stood for another machine before."""
        self._database, self._host = database, host
        self._uuids = {slot: uuid for uuid, slot in gpu_slots(machine).items()} if machine else {}
        owners = [own := f"host {host.name}", *self._uuids.values()]
        rows = database.execute(f"SELECT * FROM memories WHERE owner IN ({','.join('?' * len(owners))})", owners)
        saved = {owner: unpacked(blob) for owner, blob in rows if not (is_new and owner == own)}
        self._all: dict[str | None, _Memory] = {
            owner: saved.get(owner) or _Memory(tracks={}, counts={}, recent={}) for owner in owners
        }
        self._own = self._all[own]

    def _of(self, label: str | None) -> tuple[_Memory, str]:
        """A subject's memory, and its name in there."""
        return (self._all[self._uuids[label]], "") if label in self._uuids else (self._own, label or "")

    def paired(self, samples: Samples) -> Iterator[Paired]:
        def tracks_of(sample: Sample) -> Tracks:
            if sample.kind != "gpu" or not sample.lasting_id:
                return self._own["tracks"]
            return self._all[sample.lasting_id]["tracks"] if sample.lasting_id in self._all else {}

        return paired(samples, tracks_of, limits_of_host(self._host)[BASELINE_SINCE])

    def _counts(self) -> Iterator[tuple[dict[str, Count], str, Count]]:
        for record, counted in counts_of(self._host):
            known = self._of(subject_label(counted.subject))[0]["counts"]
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
        of_gpus = {slot or "": self._all[uuid]["recent"].get("", {}) for slot, uuid in self._uuids.items()}
        return {label: values for label, values in (self._own["recent"] | of_gpus).items() if values}

    def save(self, figures: Figures) -> None:
        for known, key, now in self._counts():
            # A counter that could not be read this time is compared with its older count next time.
            now["counts"] = known.pop(key, now)["counts"] | now["counts"]
            known[key] = now
        self._own["counts"] = dict(list(self._own["counts"].items())[-_MOST_COUNTS:])
        for label, values in figures.items():
            memory, name = self._of(label or None)
            recent = memory["recent"].setdefault(name, {})
            for metric, value in values.items():
                earlier = recent.get(metric, [])
                # Most figures never change, and are then kept once.
                recent[metric] = earlier if earlier == [value] else [*earlier[1 - _RECENT :], value]
        rows = ((owner, packed(memory)) for owner, memory in self._all.items())
        self._database.executemany("INSERT OR REPLACE INTO memories VALUES (?, ?)", rows)
