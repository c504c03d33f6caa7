"""Turns the diagnoses of a node's rails into findings on a port, on the node, or on the path between two nodes.

Causes that slow many rails at once are looked for first, because no cable or card is to blame for them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._core.finding import Check, Finding, Status
from ..._core.subject import NODE, Subject
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._core.untyped import Json
from ..._rules.gpu_direct import BestRate, gpu_direct_finding
from . import checks
from .diagnosis import GradedTrial, RailDiagnoses, RailDiagnosis, grade, sound_gbs, summarize, trial_floors
from .record import CommonCause, InternodePort, Trial

# The trial of all rails together need only reach this share of the percentage of line rate that one rail must. Its data
# is split among more ranks, and smaller messages are slower.
_ALL_RAILS_SHARE = 0.75


def judge_rails(
    rails: RailDiagnoses, ports: Sequence[InternodePort], rack: str | None, limits: Limits
) -> Iterator[Finding]:
    """Yield the findings on this node's ports, and on the node as a whole."""
    rail_count = len(set(rails) - {None})
    without_gpu_direct = _slowed_by_no_gpu_direct(rails, ports)
    shared_cause = without_gpu_direct | slow_across_the_fleet(rails, limits)
    other_rails = {number: rail for number, rail in rails.items() if number not in shared_cause}
    yield from _proven_faults(other_rails, rail_count, rack, limits)
    yield from _undecided_faults(other_rails, rail_count, limits)
    yield from _lost_gpu_direct(rails, ports, without_gpu_direct, limits)
    yield from _below_line_rate(rails, without_gpu_direct, limits)


def subject_of(trial: Trial) -> Subject:
    """Return the trial's port, or the node for a trial of all rails together."""
    return {"kind": "port", "id": trial["port"]} if trial["port"] else NODE


def describe_symptom(trial: Trial, links: str = "ports") -> str:
    if trial["wrong_elements"]:
        return f"{plural(trial['wrong_elements'], 'element')} came out wrong"
    if trial["trouble"]:
        return f"the ranks did not finish ({trial['trouble']['message'].rstrip('.')})"
    expectations = []
    if trial["typical_gbs"]:
        expectations.append(f"like pairs reach {trial['typical_gbs']:,.1f}")
    if trial["nominal_gbs"]:
        expectations.append(f"the {links} can carry {trial['nominal_gbs']:,.1f}")
    return f"the rate was {trial['gbs']:,.1f} GB/s, where {' and '.join(expectations)}"


def measured_and_limit(graded: GradedTrial, limits: Limits) -> Json:
    trial = graded.trial
    if trial["wrong_elements"]:
        return {"measured": trial["wrong_elements"], "limit": 0}
    if trial["trouble"]:
        return {}
    bounds = trial_floors(summarize(trial), graded.pair["over_sockets"], limits)
    return {"measured": trial["gbs"], "limit": bounds["fail"] if graded.grade == "fail" else bounds["warn"]}


def trial_to_quote(trials: Sequence[GradedTrial]) -> GradedTrial:
    """Choose the trial for a finding's message: one with wrong data, or else the fastest.

    The slower trials may have been slowed by the partner.
    """
    return max(trials, key=lambda graded: (bool(graded.trial["wrong_elements"]), graded.trial["gbs"] or 0))


# Faults of a port or of the node.


def _one_list_per_finding(bad_rails: list[GradedTrial], rail_count: int) -> list[list[GradedTrial]]:
    """Give each bad rail a finding of its own. But if most rails are bad, they share one finding on the node."""
    single_rails = sum(graded.trial["rail"] is not None for graded in bad_rails)
    if single_rails > 1 and 2 * single_rails > rail_count:
        return [bad_rails]
    return [[graded] for graded in bad_rails]


def _on_which_rails(trials: Sequence[GradedTrial], rail_count: int) -> str:
    if len(trials) > 1:
        return f" on {sum(graded.trial['rail'] is not None for graded in trials)} of its {rail_count} rails"
    return " with all rails together" if trials[0].trial["rail"] is None and rail_count else ""


def _check_for(trial: Trial) -> Check:
    if trial["wrong_elements"]:
        return checks.WRONG
    return checks.UNFINISHED if trial["trouble"] else checks.BANDWIDTH


def _proven_faults(rails: RailDiagnoses, rail_count: int, rack: str | None, limits: Limits) -> Iterator[Finding]:
    bad_rails = [trial_to_quote(rail.proof) for rail in rails.values() if rail.proof]
    for trials in _one_list_per_finding(bad_rails, rail_count):
        worst = min(trials, key=lambda graded: (not graded.trial["wrong_elements"], graded.grade != "fail"))
        check, rail = _check_for(worst.trial), rails[worst.trial["rail"]]
        subject = subject_of(worst.trial) if len(trials) == 1 else NODE
        partners = {graded.pair["partner"] for graded in rail.bad}
        message = (
            f"It did badly with {len(partners)} partners{_on_which_rails(trials, rail_count)}. "
            f"With {worst.pair['partner']}, which does well with others, {describe_symptom(worst.trial)}."
        )
        action = checks.CHECK_THE_NODE if subject == NODE else None
        if rack and all(graded.pair["far"] for graded in rail.proof):
            message += f" No other node of rack {rack} took part, so that rack's uplink may be the cause."
            action = f"Retest with another node of rack {rack}, if it has one. {action or check.action}"
        yield check.finding(worst.grade, message, subject=subject, action=action, **measured_and_limit(worst, limits))


def _is_slow_on_all_partners(rail: RailDiagnosis) -> bool:
    """Return whether several partners were slow on this rail, and none of them did well on it with any other node."""
    partners_are_slow = all(graded.partner_failed and not graded.partner_passed for graded in rail.bad)
    return _is_slow_but_working(rail) and partners_are_slow and _was_bad_with_several_partners(rail)


def _undecided_faults(rails: RailDiagnoses, rail_count: int, limits: Limits) -> Iterator[Finding]:
    bad_rails = [trial_to_quote(rail.bad) for rail in rails.values() if rail.is_undecided]
    for trials in _one_list_per_finding(bad_rails, rail_count):
        worst = min(trials, key=lambda graded: graded.grade != "fail")
        trial, partner = worst.trial, worst.pair["partner"]
        status: Status = "error" if worst.grade == "fail" else "warn"
        message = (
            f"With {partner}{_on_which_rails(trials, rail_count)}, {describe_symptom(trial)}. "
            "The rounds cannot tell which of the two is at fault."
        )
        if trial["gpu_direct"] and trial["partner_gpu_direct"] is False:
            message += f" Only {partner} did without GPUDirect RDMA."
        subject = subject_of(trial) if len(trials) == 1 else NODE
        action = None
        if subject != NODE and _is_slow_on_all_partners(rails[trial["rail"]]):
            message = f"Rail {trial['rail']} is slow with every partner, and between those and their partners too."
            action = "Look at that rail's switches and their settings, and at what its cards have in common."
        figures = measured_and_limit(worst, limits)
        yield checks.UNDECIDED.finding(status, message, subject=subject, action=action, **figures)


# Causes that slow many rails at once.


def _is_slow_but_working(rail: RailDiagnosis) -> bool:
    """Return whether the rail is only slow: it is or may be at fault, but every trial finished with correct data."""
    return (bool(rail.proof) or rail.is_undecided) and all(sound_gbs(graded.trial) for graded in rail.bad)


def _was_bad_with_several_partners(rail: RailDiagnosis) -> bool:
    return len({graded.pair["partner"] for graded in rail.bad}) > 1


def _fastest_trial(rail: RailDiagnosis) -> GradedTrial:
    return max(rail.trials, key=lambda graded: sound_gbs(graded.trial) or 0)


def _share_of_nominal(graded: GradedTrial) -> float:
    return (graded.trial["gbs"] or 0) / (graded.trial["nominal_gbs"] or 1)


def _slowed_by_no_gpu_direct(rails: RailDiagnoses, ports: Sequence[InternodePort]) -> set[int | None]:
    """Return the rails that are slow because they do not use GPUDirect RDMA.

    Leave out a rail whose partner also lacks GPUDirect RDMA but is fast with other nodes: the cause is then another.
    """
    lacking: set[int | None] = {port["rail"] for port in ports if port["lacks_gpu_direct"]}
    if lacking:
        lacking.add(None)  # The key None is the trial of all rails together, which one such port also slows.
    return {
        number
        for number, rail in rails.items()
        if number in lacking and _is_slow_but_working(rail)
        if all(graded.trial["partner_gpu_direct"] or not graded.partner_passed for graded in rail.bad)
    }


def _rate_without_gpu_direct(graded: GradedTrial, limits: Limits) -> BestRate:
    trial, bounds = graded.trial, trial_floors(summarize(graded.trial), False, limits)
    sentence = f"The rate is {trial['gbs']:,.1f} GB/s, where like pairs reach {trial['typical_gbs']:,.1f}"
    sentence += f" and the ports can carry {trial['nominal_gbs']:,.1f}." if trial["nominal_gbs"] else "."
    if graded.grade == "fail":
        return BestRate(sentence, trial["gbs"], "fail", bounds["fail"])
    return BestRate(sentence, trial["gbs"], "warn", bounds["warn"])


def _lost_gpu_direct(
    rails: RailDiagnoses, ports: Sequence[InternodePort], slowed_rails: set[int | None], limits: Limits
) -> Iterator[Finding]:
    if lacking := [port["id"] for port in ports if port["lacks_gpu_direct"]]:
        slow = [_fastest_trial(rails[number]) for number in slowed_rails]
        rate = _rate_without_gpu_direct(max(slow, key=_share_of_nominal), limits) if slow else None
        yield gpu_direct_finding(lacking, sum(port["tested"] for port in ports), "Between nodes", rate)


def _keeps_up_with_like_rails(rail: RailDiagnosis, limits: Limits) -> bool:
    gbs, _nominal_gbs, typical_gbs, wrong = summarize(_fastest_trial(rail).trial)
    return grade([gbs, None, typical_gbs, wrong], False, limits) == "pass"


def slow_across_the_fleet(rails: RailDiagnoses, limits: Limits) -> set[int | None]:
    """Return the rails that are well below their ports' nominal rate with several partners, as other nodes' are too."""
    return {
        number
        for number, rail in rails.items()
        if rail.is_undecided and _is_slow_but_working(rail)
        if _keeps_up_with_like_rails(rail, limits) and _was_bad_with_several_partners(rail)
    }


def _line_rate_floor(trial: Trial, limits: Limits) -> float:
    percent = limits[checks.WARN_PERCENT]
    if trial["gpu_direct"] and trial["partner_gpu_direct"]:
        share = _ALL_RAILS_SHARE if trial["rail"] is None else 1
        percent = max(percent, limits[checks.LINE_RATE_PERCENT] * share)
    return round((trial["nominal_gbs"] or 0) * percent / 100, 2)


def _passed_but_is_below_line_rate(rail: RailDiagnosis, limits: Limits) -> bool:
    if not rail.is_cleared:
        return False
    # Also count the rate of similar pairs. If they are fast, the fleet is not slow: this node's partners may just have
    # been in other racks.
    fastest_gbs = max(max(graded.trial["gbs"] or 0, graded.trial["typical_gbs"] or 0) for graded in rail.trials)
    return fastest_gbs < _line_rate_floor(_fastest_trial(rail).trial, limits)


def _below_line_rate(rails: RailDiagnoses, without_gpu_direct: set[int | None], limits: Limits) -> Iterator[Finding]:
    """Yield one finding if rails are below their ports' nominal rate across the fleet.

    Its message is the same on every node, so that the report groups the nodes under one cause.
    """
    slow_everywhere = slow_across_the_fleet(rails, limits) - without_gpu_direct
    slow = [
        _fastest_trial(rail)
        for number, rail in rails.items()
        if number in slow_everywhere or _passed_but_is_below_line_rate(rail, limits)
    ]
    if not slow:
        return
    worst = min(slow, key=lambda slow: (slow.grade != "fail", slow.trial["rail"] is None, _share_of_nominal(slow)))
    trial = worst.trial
    what = "All rails together are" if trial["rail"] is None else "The rails are"
    message = (
        f"{what} slow on like nodes too: they reach {trial['typical_gbs']:,.1f} GB/s, "
        f"and their ports can carry {trial['nominal_gbs']:,.1f}."
    )
    status: Status = "error" if worst.grade == "fail" else "warn"
    yield checks.LINE_RATE.finding(status, message, measured=trial["gbs"], limit=_line_rate_floor(trial, limits))


# Faults of the path between two nodes.


def trials_that_blame_the_path(rails: RailDiagnoses) -> Iterator[GradedTrial]:
    """Yield the bad trials that are the fault of neither this node nor its partner."""
    for rail in rails.values():
        yield from rail.unexplained_wrong_data
        if not rail.is_cleared:
            continue
        this_node_mostly_fails = len(rail.bad) > len(rail.good)
        for graded in rail.bad:
            blames_partner = not graded.partner_passed or (graded.partner_mostly_fails and not this_node_mostly_fails)
            if not (blames_partner or graded.trial["wrong_elements"]):
                yield graded


def _name_rails(numbers: Sequence[int]) -> str:
    return f"{'rails' if len(numbers) > 1 else 'rail'} {', '.join(map(str, numbers))}"


def _describe_cause(cause: CommonCause) -> str:
    racks = cause["racks"]
    if len(racks) > 1:
        where = f"between racks {' and '.join(racks)}"
    elif racks:
        where = f"out of rack {racks[0]}"
    else:
        where = "between nodes"
    return f"{where} on {_name_rails(cause['rails'])}" if cause["rails"] else where


def _bad_pair(pair_id: str, trials: list[GradedTrial], limits: Limits) -> Finding:
    subject: Subject = {"kind": "pair", "id": pair_id}
    quoted = trial_to_quote(trials)
    numbers = [graded.trial["rail"] for graded in trials if graded.trial["rail"] is not None]
    where = f"On {_name_rails(numbers)}" if numbers else "Between the two,"
    message = f"{where} {describe_symptom(quoted.trial)}."
    if quoted.trial["wrong_elements"]:
        message += " The rounds cannot tell whether a node or the path between them is at fault."
        action = "Run these two nodes again with --limit, and read the error counters of the switches between them."
        return checks.WRONG.fail(message, subject=subject, action=action, **measured_and_limit(quoted, limits))
    message += " Both nodes did well with others."
    return checks.PATH.warn(message, subject=subject, **measured_and_limit(quoted, limits))


def judge_paths(rails: RailDiagnoses, rack: str | None, limits: Limits) -> Iterator[Finding]:
    """Report bad paths between nodes: one finding for each shared cause, and one for each other bad pair."""
    causes: dict[str, CommonCause] = {}  # by description
    by_pair: dict[str, list[GradedTrial]] = {}
    for graded in trials_that_blame_the_path(rails):
        cause = graded.trial["common_cause"]
        if not cause or graded.trial["wrong_elements"]:
            by_pair.setdefault(graded.pair["id"], []).append(graded)
        elif not cause["racks"] or rack in cause["racks"]:  # Only a rack's own nodes report its bad uplink.
            causes[_describe_cause(cause)] = cause
    for description, cause in causes.items():
        how_many = f"{cause['bad_paths']:,} of {cause['paths']:,}"
        message = f"{how_many} paths {description} did badly, though their ports do well elsewhere."
        yield checks.PATH.warn(message, subject={"kind": "group", "id": f"paths {description}"})
    for pair_id, trials in by_pair.items():
        yield _bad_pair(pair_id, trials, limits)
