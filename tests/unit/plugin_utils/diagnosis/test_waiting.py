"""Which rank the others wait for, from NCCL's counts alone."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl.status import parse_status
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.watch.nccl_tally import Tally
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._diagnosis.waiting import lateness_of
from tests.support import nccl_job
from tests.support.simulated_job import real_replies

RANKS = [nccl_job.Rank(f"10.0.0.{number}", number, 0) for number in range(4)]


def lateness(samples):
    tally = Tally()
    for at, *replies in samples:
        tally.add(*map(parse_status, replies), at)
    return lateness_of([tally.result(None, None)], watched_s=samples[-1][0])


def awaited_pids(samples):
    return sorted(int(key.split()[1]) for key in lateness(samples).awaited)


def modelled(counts_at, communicators=((0, 1, 2, 3),)):
    """`counts_at(sample, reply)` gives every rank's count, in a list for each communicator."""

    def text(sample, reply):
        return nccl_job.status_text(RANKS, communicators, lambda place, rank: counts_at(sample, reply)[place][rank])

    return [(sample / 5, text(sample, 0), text(sample, 1)) for sample in range(50)]


@pytest.mark.parametrize(
    ("fault", "pids"),
    [
        ("healthy", []),
        ("healthy_launching_ahead", []),
        ("pipeline", []),
        ("slow_host", [647]),
        ("slow_gpu_launching_ahead", [647]),
        ("stuck", [646]),
    ],
)
def test_real_replies(fault, pids):
    samples = real_replies()[fault]["samples"]
    assert awaited_pids(samples) == pids
    assert bool(lateness(samples).stuck_s) == (fault == "stuck")


def test_the_rank_that_nccl_reads_first_is_not_late():
    def counts(sample, reply):
        now = 100 * sample + 5 * reply
        return [[now, now + 3, now + 3, now + 3]]

    assert awaited_pids(modelled(counts)) == []


@pytest.mark.parametrize(
    "counts",
    [
        lambda sample, _reply: [[100 + sample, 200 + 2 * sample, 200 + 2 * sample, 200 + 2 * sample]],
        lambda sample, _reply: [[0, 50 + sample, 50 + sample, 50 + sample]],
        lambda sample, _reply: [[sample, sample + 1, sample + 2, sample + 3]],
        lambda sample, _reply: [[sample, sample, sample + 4, sample + 4]],
    ],
    ids=["another rate", "never counted", "a stair", "two halves"],
)
def test_counts_that_differ_by_design_blame_nobody(counts):
    assert awaited_pids(modelled(counts)) == []


def test_the_counts_of_two_communicators_are_not_compared():
    def counts(sample, _reply):
        return [[sample, sample, None, None], [None, None, 9 * sample, 9 * sample]]

    assert awaited_pids(modelled(counts, [(0, 1), (2, 3)])) == []


def test_a_rank_that_never_catches_up_is_late_if_it_passes_where_the_others_were():
    assert awaited_pids(modelled(lambda sample, _reply: [[sample + 6, sample + 6, sample, sample + 6]])) == [2]


def test_a_rank_that_waits_for_a_stuck_one_is_not_blamed_for_its_own_communicators():
    def counts(_sample, _reply):
        return [[5, 6, None, None], [None, 5, 6, None], [None, 5, None, 6]]

    assert awaited_pids(modelled(counts, [(0, 1), (1, 2), (1, 3)])) == [0]


def test_ranks_that_wait_for_each_other_are_a_deadlock():
    found = lateness(modelled(lambda _sample, _reply: [[5, 6], [6, 5]], [(0, 1), (0, 1)]))
    assert (found.awaited, found.wait_for_each_other) == (set(), True)
