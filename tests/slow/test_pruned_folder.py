"""A report folder that release 1.2.0 wrote and pruned opens whole. tests/histories/README.md says what it holds."""

import pytest

from tests.support.report_folders import history_lines, sign_off, unpack


@pytest.fixture
def expected(fleet):
    return unpack(fleet.latest.parent)


def test_the_history_tells_every_life_with_the_figures_of_pruned_runs(fleet, expected):
    assert history_lines(fleet) == expected["overview"]
    assert history_lines(fleet, *expected["history"]) == [
        line for life in expected["history"].values() for line in life
    ]


def test_the_sign_off_has_every_open_fault_and_every_repair(fleet, expected):
    now = sign_off(fleet)
    assert now == {key: expected[key] for key in now}


def test_a_rebuild_keeps_what_stands_and_brings_back_nothing_that_a_pruned_run_cleared(fleet, expected):
    kept_as, *overview = history_lines(fleet, gpu_history_rebuild=True)
    assert kept_as.startswith("The earlier file is kept as")
    assert {"overview": overview} | sign_off(fleet) == expected["rebuilt"]
