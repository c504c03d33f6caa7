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


def wrong_l2(result: VoteResult, cache_check: Check, sm_check: Check, when: str = "") -> Finding | None:
    """Return a failure if wrong words came out of the L2 cache, or None. It blames an SM if that explains them."""
    # An SM with wrong integers or a wrong L1 cache has its own finding, and also sees wrong words in a sound L2 cache.
    unsound = {wrong["sm"] for wrong in result["wrong_sms"] or () if wrong["unit"] in (INTEGER, L1_CACHE)}
    if not (wrong := result["wrong_l2"]) or unsound.issuperset(wrong["read_by"]):
        return None
    words, readers = plural(wrong["words"], "wrong word"), wrong["read_by"]
    how_often = f"in {wrong['rounds']:,} of {plural(result['rounds'] or 0, 'round')} ({when}seed {result['seed']})"
    # The SMs get other addresses in each round, so a bad cell of the cache would not keep meeting the same SM.
    if len(readers) == 1 and wrong["rounds"] > 1:
        message = f"SM {readers[0]} alone gets {words} over its path to the L2 cache {how_often}."
        return sm_check.fail(message, measured=wrong["words"], limit=0)
    message = f"The L2 cache gives {words} to {plural(len(readers), 'SM')} {how_often}."
    return cache_check.fail(message, measured=wrong["words"], limit=0)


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
