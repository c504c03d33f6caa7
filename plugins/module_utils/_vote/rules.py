"""Turns the result of the vote among a GPU's SMs into findings. The compute and stress probes both use this."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from operator import itemgetter

from .._core.finding import Check, Finding
from .._core.units import plural
from .record import INTEGER, L1_CACHE, VoteResult, WrongSm, label

_MAX_NAMED = 3


def in_words(units: Iterable[str]) -> str:
    """Return the units as words to put before "results", such as "FP16, FP32 and FP64"."""
    labels = list(map(label, units))
    if len(labels) > _MAX_NAMED + 1:
        labels[_MAX_NAMED:] = [f"{len(labels) - _MAX_NAMED} other kinds of"]
    if len(labels) == 1:
        return labels[0]
    return f"{', '.join(labels[:-1])} and {labels[-1]}"


def _describe_wrong_sm(wrong_units: list[WrongSm], rounds: int) -> str:
    # Every kind of work computes its checksum in integers, so a fault in integer arithmetic makes all of them wrong. In
    # that case, name only the integer work.
    blamed = [wrong for wrong in wrong_units if wrong["unit"] == INTEGER] or wrong_units
    wrong_rounds = max(wrong["rounds"] for wrong in blamed)
    how_often = f"{'up to ' if len(blamed) > 1 else ''}{wrong_rounds:,} of {plural(rounds, 'round')}"
    units = in_words(wrong["unit"] for wrong in blamed)
    return f"SM {wrong_units[0]['sm']} gives wrong {units} results in {how_often}"


def wrong_sms(result: VoteResult, check: Check, when: str = "") -> Finding | None:
    """Return a failure that names the SMs whose results differed from the majority's, or None.

    `when` is extra text for the message: "at full heat, " gives "(at full heat, seed 42)".
    """
    if not (count := result["wrong_sm_count"]):
        return None
    by_sm = [list(wrong_units) for _sm, wrong_units in itertools.groupby(result["wrong_sms"] or (), itemgetter("sm"))]
    phrases = [_describe_wrong_sm(wrong_units, result["rounds"] or 0) for wrong_units in by_sm[:_MAX_NAMED]]
    if count > len(phrases):
        phrases.append(f"{count:,} SMs are wrong in all")
    return check.fail(f"{'; '.join(phrases)} ({when}seed {result['seed']}).", measured=count, limit=0)


def wrong_l2(result: VoteResult, check: Check, when: str = "") -> Finding | None:
    """Return a failure if the L2 cache gave wrong words, or None.

    An SM reads the cache through its own load unit, and compares in integers. So the cache is not blamed if only SMs
    that are wrong in those two ways saw the words.
    """
    unsound = {wrong["sm"] for wrong in result["wrong_sms"] or () if wrong["unit"] in (INTEGER, L1_CACHE)}
    if not (wrong := result["wrong_l2"]) or unsound.issuperset(wrong["read_by"]):
        return None
    how_often = f"{wrong['rounds']:,} of {plural(result['rounds'] or 0, 'round')}"
    readers = f"SM {wrong['read_by'][0]}" if len(wrong["read_by"]) == 1 else f"{len(wrong['read_by'])} SMs"
    message = f"The L2 cache gives {plural(wrong['words'], 'wrong word')} to {readers} in {how_often}"
    return check.fail(f"{message} ({when}seed {result['seed']}).", measured=wrong["words"], limit=0)


def no_majority(result: VoteResult, check: Check, when: str = "") -> Finding | None:
    if not (rounds := result["rounds_without_majority"]):
        return None
    most = max(rounds.values())
    message = f"Most SMs disagree on {in_words(rounds)} results in {most:,} of {plural(result['rounds'] or 0, 'round')}"
    return check.fail(f"{message} ({when}seed {result['seed']}).", measured=most, limit=0)


def failed_self_check(result: VoteResult, check: Check) -> Finding | None:
    units = result["unnoticed_in"]
    return check.error(f"A bit flipped on purpose in {in_words(units)} results was not noticed.") if units else None


def missing_sms(result: VoteResult, check: Check, shared: bool | None) -> Finding | None:
    """Report that some SMs took no part. On a shared GPU that only warns, as MPS may limit a process to some SMs."""
    reached, count = result["sms_reached"] or 0, result["sm_count"] or 0
    if reached >= count:
        return None
    message = f"Only {reached} of the GPU's {count} SMs took part in the vote."
    return check.finding("warn" if shared else "error", message, measured=reached, limit=count)
