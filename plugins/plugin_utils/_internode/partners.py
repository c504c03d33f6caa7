"""The sound nodes that a retest needs beside the unfit ones."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from ...module_utils._core.record import Record

_PARTNERS = 2  # They prove each other, and can then tell a suspect's fault from a path's.


def partners_for(unfit: Collection[str], records: Mapping[str, Record]) -> list[str]:
    """One for each unfit node of a rack, and two at least; from that rack if it has them."""
    places = {name: (record["parameters"]["group"], record["parameters"]["rack"]) for name, record in records.items()}
    in_rack: dict[object, list[str]] = defaultdict(list)
    in_group: dict[object, list[str]] = defaultdict(list)
    for name in sorted(records, key=lambda name: records[name]["status"] != "pass"):
        if name not in unfit and records[name]["status"] in ("pass", "warn"):
            in_rack[places[name]].append(name)
            in_group[places[name][0]].append(name)
    chosen: list[str] = []
    for place in (suspects := Counter(place for name, place in places.items() if name in unfit)):
        needed = max(_PARTNERS, suspects[place])
        chosen += list(dict.fromkeys(in_rack[place][:needed] + in_group[place[0]][:needed]))[:needed]
    return list(dict.fromkeys(chosen))
