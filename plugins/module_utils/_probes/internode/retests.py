"""Decides whether a later network test was thorough enough to clear a fault that an earlier one found."""

from __future__ import annotations

from typing import cast

from ..._core.finding import Finding
from ..._core.record import Record
from ..._core.threshold import limits_for
from . import nvlink_checks
from .diagnosis import diagnose_rails, is_finished, summarize, trial_floors
from .nvlink_rules import diagnose_tray, domain_of
from .record import InternodeGroup, InternodeNode, InternodePair

# A retest of a group counts if it has this share of the earlier number of nodes, as faulty nodes may have been removed.
_LEAST_SHARE_OF_A_GROUP = 0.9


def _pairs(record: Record) -> list[InternodePair]:
    return cast("list[InternodePair]", record.get("pairs", []))


def _groups_named(record: Record, label: str | None) -> list[InternodeGroup]:
    return [group for group in cast("list[InternodeGroup]", record.get("groups", [])) if group["id"] == label]


def _group_ran_again(newer: Record, older: Record, label: str | None) -> bool:
    nodes_before = max((group["nodes"] for group in _groups_named(older, label)), default=1)
    nodes_now = max((group["nodes"] for group in _groups_named(newer, label) if group["internode_gbs"]), default=0)
    return nodes_now >= _LEAST_SHARE_OF_A_GROUP * nodes_before


def _pair_ran_again(newer: Record, earlier: InternodePair) -> bool:
    """Return whether the same two nodes finished again, with every trial that gave wrong data before."""
    pairs = [pair for pair in _pairs(newer) if pair["partner"] == earlier["partner"] and is_finished(pair)]
    ports_that_ran = {trial["port"] for pair in pairs for trial in pair["trials"] if trial["gbs"]}
    was_wrong_across_rails = any(crossing["wrong_elements"] for crossing in earlier["crossings"] or ())
    crossed_rails_again = any(crossing["gbs"] for pair in pairs for crossing in pair["crossings"] or ())
    if not pairs or (was_wrong_across_rails and not crossed_rails_again):
        return False
    return all(trial["port"] in ports_that_ran for trial in earlier["trials"] if trial["wrong_elements"])


def _rates_to_regain(older: Record) -> dict[str | None, float]:
    """Return the rate that each bad port needed to pass in the earlier run, keyed by port id.

    The retest must reach that rate. Its own limits come from comparing only a few pairs, which may all be slow.
    """
    limits = limits_for(older["thresholds"], older["model_thresholds"], older["node"]["model"])
    has_rack_mates = bool(cast(InternodeNode, older["node"])["rack_mates"])
    return {
        rail.bad[0].trial["port"]: min(
            trial_floors(summarize(bad.trial), bad.pair["over_sockets"], limits)["warn"] or 0 for bad in rail.bad
        )
        for rail in diagnose_rails(_pairs(older), has_rack_mates, limits).values()
        if rail.proof or rail.is_undecided
    }


def _tested_ports(record: Record) -> set[str]:
    return {port["id"] for port in record.get("ports", ()) if port["tested"]}


def _nvlink_ran_again(newer: Record, older: Record) -> bool:
    """Return whether the tray has done well over NVLink, in tests that match those in which it did badly."""
    now, before = domain_of(newer), domain_of(older)
    if not now or newer["node"]["problem"]:
        return False
    if not before:
        return True
    limits = limits_for(older["thresholds"], older["model_thresholds"], older["node"]["model"])
    tray = diagnose_tray(before["pairs"], limits)
    floor = min((trial_floors(summarize(bad.trial), False, limits)["warn"] or 0 for bad in tray.bad), default=0)
    if not now["nvlink_gbs"] or now["nvlink_gbs"] < floor:
        return False
    trays_now = now["collective"]["nodes"] if now["collective"] and now["collective"]["internode_gbs"] else 0
    if before["collective"] and trays_now < _LEAST_SHARE_OF_A_GROUP * before["collective"]["nodes"]:
        return False
    # Wrong data for which neither tray was blamed takes the same two trays again, or all the domain's trays together.
    partners = {pair["partner"] for pair in now["pairs"] if is_finished(pair)}
    nvlink = cast(InternodeNode, older["node"])["nvlink"]
    if nvlink and trays_now >= nvlink["able_trays"]:
        return True
    return all(bad.pair["partner"] in partners for bad in tray.unexplained_wrong_data)


def tested_again(newer: Record, older: Record, finding: Finding) -> bool:
    if finding["check"] in nvlink_checks.FAULTS:
        return _nvlink_ran_again(newer, older)
    kind, subject_id = finding["subject"]["kind"], finding["subject"]["id"]
    if kind == "group":
        return _group_ran_again(newer, older, subject_id)
    if kind == "pair":
        return all(_pair_ran_again(newer, pair) for pair in _pairs(older) if pair["id"] == subject_id)
    trials = [trial for pair in _pairs(newer) if is_finished(pair) for trial in pair["trials"]]
    if kind == "port":
        ports_were_tested = subject_id in _tested_ports(newer)
    else:
        ports_were_tested = len(_tested_ports(newer)) >= len(_tested_ports(older))
    if not trials or not ports_were_tested or newer["node"]["problem"]:
        return False
    return all(
        any(trial["port"] == port and trial["gbs"] and trial["gbs"] >= floor for trial in trials)
        for port, floor in _rates_to_regain(older).items()
        if kind == "node" or port == subject_id
    )
