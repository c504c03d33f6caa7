"""Each node's entries in its record, once the rounds are over."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.probe_context import part_entry
from ...module_utils._probes.internode.diagnosis import rate_of
from ...module_utils._probes.internode.record import InternodeGroup, InternodePair, InternodePort
from .causes import add_common_causes
from .contest import Contest
from .crossings import crossings_for
from .entrant import by_group
from .form import Form, forms_of, ports_over_sockets
from .gpu_direct import rails_that_lack_gpu_direct
from .meeting import Meeting, bouts_of
from .pairs import partners_networks


class Entries(NamedTuple):
    pairs: list[InternodePair]
    ports: list[InternodePort]
    groups: list[InternodeGroup]
    partners_network: str | None


def _ports(form: Form, contest: Contest, over_sockets: set[int], lacking: set[int]) -> Iterator[InternodePort]:
    sittings = contest.sittings.get(form.entrant.name, {}).values()
    together = form.rails.get(None)
    for number, rail in form.entrant.rails.items():
        loads = [sitting["loads"][rail["port"]] for sitting in sittings if rail["port"] in sitting["loads"]]
        standing = form.rails.get(number)
        rates = [rate_of(leg.trial)[0] for leg in (*standing.good, *standing.bad)] if standing else []
        tested = bool(
            standing or number in over_sockets | form.leading_nowhere or (together and rail["fabric"] == "EFA")
        )
        # A node that finished no pair has one finding for that, and not one for each port.
        if tested or (form.finished and not form.has_left) or any(load["new_errors"] for load in loads):
            yield {
                **part_entry(rail["port"], rail["model"]),
                "tested": tested,
                "skipped": None if tested else "no partner has that rail, or the port did not count the traffic",
                "rail": number,
                "rail_gbs": max(filter(None, rates), default=None),
                "over_sockets": number in over_sockets,
                "lacks_gpu_direct": number in lacking,
                "leads_nowhere": number in form.leading_nowhere,
                "new_errors": dict(sum((Counter(load["new_errors"]) for load in loads), Counter[str]())),
                "watched_s": round(sum(load["watched_s"] for load in loads), 1),
            }


def _mean(values: list[float | None]) -> float | None:
    return round(statistics.fmean(filter(None, values)), 2) if all(values) else None


def _groups(meeting: Meeting, contest: Contest, forms: dict[str, Form]) -> Iterator[tuple[str, InternodeGroup]]:
    (bout,), hosts = bouts_of(meeting, contest.entrants), meeting["hosts"]
    sittings = {host: sitting for host in hosts if (sitting := contest.sitting(host, bout.trial))}
    troubles = sorted(filter(None, (each["trouble"] for each in sittings.values())), key=lambda each: each["kind"])
    is_whole = len(sittings) == len(hosts) and not troubles
    gone = [host for host in hosts if host in contest.lost or host not in sittings]
    standings = filter(None, (forms[host].rails.get(None) for host in hosts))
    of_pairs = [
        leg.trial["gbs"] for each in standings for leg in each.good if leg.trial["typical_gbs"] and leg.trial["gbs"]
    ]
    is_rated = of_pairs and not any(each["shared"] for each in sittings.values())
    joint = {
        "nodes": len(hosts),
        "internode_gbs": _mean([each["gbs"] for each in sittings.values()]) if is_whole else None,
        "internode_us": _mean([each["latency_us"] for each in sittings.values()]) if is_whole else None,
        "typical_gbs": round(statistics.median(of_pairs), 2) if is_rated else None,
        "trouble": troubles[0] if troubles else None,
        "void": f"{gone[0]} left the rounds." if gone and not is_whole else None,
    }
    for host, sitting in sittings.items():
        own = {"wrong_elements": sitting["wrong_elements"], "self_check": sitting["self_check"]}
        if host not in gone:
            yield host, {**part_entry(meeting["label"] or "", contest.entrants[host].model), **joint, **own}  # type: ignore[typeddict-item]


def entries_by_host(contest: Contest) -> dict[str, Entries]:
    forms, over_sockets = forms_of(contest), ports_over_sockets(contest)
    for group in by_group(contest.entrants.values()):
        add_common_causes({node.name: forms[node.name] for node in group})
    lacking, networks = rails_that_lack_gpu_direct(forms, contest), partners_networks(contest)
    meetings = {meeting["id"]: meeting for meeting in contest.meetings}
    entries = {}
    for name, form in forms.items():
        if form.entrant.parameters["cross_rails"]:
            for pair in form.pairs:
                pair["crossings"] = crossings_for(name, pair, meetings[pair["id"]], contest)
        ports = list(_ports(form, contest, over_sockets[name], lacking[name]))
        entries[name] = Entries(form.pairs, ports, [], networks.get(name))
    for meeting in contest.meetings:
        for host, entry in _groups(meeting, contest, forms) if meeting["label"] else ():
            entries[host].groups.append(entry)
    return entries
