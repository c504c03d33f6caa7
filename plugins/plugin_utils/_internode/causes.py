"""Finds the paths that fail together: those out of one rack, or on one rail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ...module_utils._probes.internode.diagnosis import Leg
from ...module_utils._probes.internode.record import CommonCause
from .form import Form

_FEWEST_PATHS = 2
_LEAST_SHARE = 0.25  # One bad uplink of four spoils this many of a rack's paths.

_Place = tuple["str | None", "int | None"]  # a rack, and a rail


def _far_legs(forms: Mapping[str, Form]) -> dict[_Place, list[Leg]]:
    """Of the pairs whose ends are both sound on that rail, as each end sees them."""

    def is_sound(name: str, rail: int | None) -> bool:
        standing = forms[name].rails.get(rail)
        return bool(standing and standing.good and not standing.proof)

    found: dict[_Place, list[Leg]] = defaultdict(list)
    for name, form in forms.items():
        for rail, standing in form.rails.items():
            legs = (leg for leg in (*standing.good, *standing.bad) if leg.pair["far"])
            found[form.entrant.rack, rail] += [
                leg for leg in legs if is_sound(name, rail) and is_sound(leg.pair["partner"], rail)
            ]
    return found


def add_common_causes(forms: Mapping[str, Form]) -> None:
    """For the nodes of one group. The rack with the largest share of bad paths takes them, until none has enough."""
    legs = _far_legs(forms)
    paths = {place: {leg.pair["id"] for leg in own} for place, own in legs.items()}
    bad = {place: ids for place, own in legs.items() if (ids := {leg.pair["id"] for leg in own if leg.grade != "pass"})}
    taken: dict[tuple[str | None, ...], list[tuple[int | None, set[str], int]]] = defaultdict(list)
    while likely := [
        place for place, ids in bad.items() if len(ids) >= max(_FEWEST_PATHS, _LEAST_SHARE * len(paths[place]))
    ]:
        rack, rail = worst = max(likely, key=lambda place: (len(bad[place]) / len(paths[place]), len(bad[place])))
        ids = bad[worst]
        # Two racks that met only each other cannot be told apart.
        racks = [place[0] for place in likely if place[1] == rail and (bad[place], paths[place]) == (ids, paths[worst])]
        taken[tuple(sorted(racks, key=str)) if rack else ()].append((rail, ids, len(paths[worst])))
        bad = {place: own - ids if place[1] == rail else own for place, own in bad.items()}

    causes: dict[tuple[str, int | None], CommonCause] = {}
    for racks_of_cause, parts in taken.items():
        cause: CommonCause = {
            "racks": [rack for rack in racks_of_cause if rack],
            "rails": sorted(rail for rail, _ids, _paths in parts if rail is not None),
            "bad_paths": sum(len(ids) for _rail, ids, _paths in parts),
            "paths": sum(count for _rail, _ids, count in parts),
        }
        causes |= {(pair_id, rail): cause for rail, ids, _paths in parts for pair_id in ids}
    for leg in (leg for own in legs.values() for leg in own):
        leg.trial["common_cause"] = causes.get((leg.pair["id"], leg.trial["rail"]))
