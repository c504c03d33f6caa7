"""Puts a vote's outcome into words. Each probe that holds one has checks of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from operator import itemgetter

from .._core.finding import Check, Finding
from .._core.units import plural
from .record import INTEGER, VoteResult, WrongSm, label

_MOST_IN_A_MESSAGE = 3


def in_words(units: Iterable[str]) -> str:
    labels = list(map(label, units))
    if len(labels) > _MOST_IN_A_MESSAGE + 1:
        labels[_MOST_IN_A_MESSAGE:] = [f"{len(labels) - _MOST_IN_A_MESSAGE} other kinds of"]
    return " and ".join(filter(None, (", ".join(labels[:-1]), labels[-1])))


def _of_one_sm(wrong: list[WrongSm], rounds: int) -> str:
    # Every unit's signature is worked out in integers, so a fault in those shows in all.
    blamed = [each for each in wrong if each["unit"] == INTEGER] or wrong
    most = max(each["rounds"] for each in blamed)
    how_often = f"{'up to ' if len(blamed) > 1 else ''}{most:,} of {plural(rounds, 'round')}"
    return f"SM {wrong[0]['sm']} gives wrong {in_words(each['unit'] for each in blamed)} results in {how_often}"


def wrong_sms(votes: VoteResult, check: Check, when: str = "") -> Finding | None:
    if not (count := votes["wrong_sm_count"]):
        return None
    by_sm = [list(own) for _sm, own in itertools.groupby(votes["wrong_sms"] or (), itemgetter("sm"))]
    named = [_of_one_sm(own, votes["rounds"] or 0) for own in by_sm[:_MOST_IN_A_MESSAGE]]
    if count > len(named):
        named.append(f"{count:,} SMs are wrong in all")
    return check.fail(f"{'; '.join(named)} ({when}seed {votes['seed']}).", measured=count, limit=0)


def no_majority(votes: VoteResult, check: Check, when: str = "") -> Finding | None:
    if not (rounds := votes["rounds_without_majority"]):
        return None
    most = max(rounds.values())
    message = f"Most SMs disagree on {in_words(rounds)} results in {most:,} of {plural(votes['rounds'] or 0, 'round')}"
    return check.fail(f"{message} ({when}seed {votes['seed']}).", measured=most, limit=0)


def unnoticed(votes: VoteResult, check: Check) -> Finding | None:
    units = votes["unnoticed_in"]
    return check.error(f"A bit flipped on purpose in {in_words(units)} results was not noticed.") if units else None


def unreached(votes: VoteResult, check: Check, shared: bool | None) -> Finding | None:
    """On a shared GPU, MPS may give this process only some of them."""
    reached, count = votes["sms_reached"] or 0, votes["sm_count"] or 0
    if reached >= count:
        return None
    message = f"Only {reached} of the GPU's {count} SMs took part in the vote."
    return check.finding("warn" if shared else "error", message, measured=reached, limit=count)
