"""Whether a run with newer options could have seen what one with older options found."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES


def covers(name, newer, older):
    probe = PROBES[name]
    return probe.retest.covers(probe.parameters(newer), probe.parameters(older))


@pytest.mark.parametrize(
    ("name", "stronger", "weaker"),
    [
        ("health", {"xid_lookback": "7d"}, {}),
        ("pcie", {"size": "1G"}, {}),
        ("pcie", {"window_ms": 5000}, {}),
        ("uvm", {"size": "64M"}, {}),
        ("memtest", {"tests": "full"}, {"tests": "quick"}),
        ("memtest", {}, {"size": "2G"}),
        ("memtest", {}, {"size": "90%"}),
        ("memtest", {"size": "4G"}, {"size": "2G"}),
        ("memtest", {"size": "90%"}, {"size": "50%"}),
        ("memtest", {"iterations": 5}, {}),
        ("memtest", {"duration": "1h"}, {}),
        ("memtest", {"duration": "1h"}, {"duration": "10m"}),
        ("memtest", {"duration": "1h"}, {"duration": "1h", "iterations": 3}),
        ("memtest", {"tests": "bit_fade", "fade_time": "5m"}, {"tests": "bit_fade"}),
        ("stress", {"duration": "10m"}, {}),
        ("stress", {}, {"precisions": "fp64", "duration": "5s"}),
        ("stress", {"duration": "1h", "rest": "2m"}, {"duration": "5m"}),
        ("stress", {"duration": "1h", "rest": "2m"}, {"duration": "30m", "rest": "90s"}),
        ("memtest", {"hot": True}, {}),
        ("replay", {"steps": 16}, {}),
        ("compute", {"rounds": 41}, {"seed": 1}),
        ("compute", {}, {"units": "fp32, tensor_e4m3"}),
    ],
)
def test_the_stronger_run_covers_the_weaker_and_not_the_reverse(name, stronger, weaker):
    assert (covers(name, stronger, weaker), covers(name, weaker, stronger)) == (True, False)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("pcie", {"memory_mode": "pageable"}, {}),
        ("memtest", {"tests": "classic"}, {"tests": "quick"}),
        ("memtest", {"size": "70G"}, {"size": "50%"}),
        ("memtest", {"iterations": 100}, {"duration": "1m"}),
        ("stress", {"precisions": "fp64"}, {}),
        ("stress", {"duration": "1h", "rest": "2m"}, {"duration": "1h"}),
        ("stress", {"duration": "3h", "rest": "4m", "rest_every": "1m"}, {"duration": "30m"}),
    ],
)
def test_runs_that_look_at_different_things_do_not_cover_each_other(name, one, other):
    assert (covers(name, one, other), covers(name, other, one)) == (False, False)


@pytest.mark.parametrize("name", PROBES)
def test_every_run_covers_its_like(name):
    assert all(covers(name, options, options) for options in PROBES[name].options.levels.values())
