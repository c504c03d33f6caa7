"""A report folder that release 1.2.0 wrote and pruned can still be read. tests/histories/README.md describes it."""

import pytest

from tests.support.acceptance import Acceptance
from tests.support.report_folders import history_lines, sign_off, unpack

# These differ from what 1.2.0 printed. It named a moved GPU's old host, and left out passive probes' failures.
STANDING = [
    "GPU serial S12 (GPU-12), taken out of swapped, memtest.errors",
    "links, nvlink.down on 0000:4b:00.0",
    "load, stress.wrong_results on 0000:4b:00.0",
    "taker, stress.wrong_results on 0000:4b:00.0",
]
NOT_RETESTED = "  error, runtime.library on 0000:3b:00.0, from stress (run 20261108T012930Z)"


@pytest.fixture
def expected(fleet):
    return unpack(fleet.latest.parent)


def standing(lines):
    return sorted(line.partition(", since ")[0].strip() for line in lines if "Must pass" in line)


def without_what_stands(lines):
    return [
        line for line in lines if "Must pass" not in line and line not in ("Standing failures:", "No failure stands.")
    ]


def assert_the_same_sign_off(fleet, then):
    """Compare the acceptance record with that of 1.2.0, allowing for two intended changes.

    An old error no longer changes the verdict, and a failure whose record is kept shows under its own check.
    """
    now = sign_off(fleet)
    assert now["verdicts"] == then["verdicts"] | {"error": "pass"}
    assert now["findings"] == then["findings"] | {"error": [], "load": [["stress.wrong_results", "0000:4b:00.0"]] * 6}
    assert sorted(now["repairs"]) == sorted(
        [*row[:-1], "No retest has cleared it"] if row[0].startswith("error ") else row for row in then["repairs"]
    )
    assert "Not retested" in Acceptance.in_folder(fleet.latest).markup


def test_the_history_tells_every_life_with_the_figures_of_pruned_runs(fleet, expected):
    overview = history_lines(fleet)
    assert (overview[0], standing(overview)) == (expected["overview"][0], STANDING)
    assert NOT_RETESTED in overview
    lives = without_what_stands(history_lines(fleet, *expected["history"]))
    then = without_what_stands(line for life in expected["history"].values() for line in life)
    # A stress failure now has the message of every precision, where 1.2.0 printed the first.
    assert [now[: len(before)] for now, before in zip(lives, then, strict=True)] == then


def test_the_sign_off_has_every_open_fault_and_every_repair(fleet, expected):
    assert_the_same_sign_off(fleet, expected)


def test_a_rebuild_keeps_what_stands_and_brings_back_nothing_that_a_pruned_run_cleared(fleet, expected):
    kept_as, *overview = history_lines(fleet, gpu_history_rebuild=True)
    assert kept_as.startswith("The earlier file is kept as")
    assert (overview[0], standing(overview)) == (expected["rebuilt"]["overview"][0], STANDING)
    assert NOT_RETESTED in overview
    assert_the_same_sign_off(fleet, expected["rebuilt"])
