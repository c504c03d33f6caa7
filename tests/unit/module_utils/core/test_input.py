"""Parsing values as people type them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import (
    BadInput,
    Size,
    parse_duration,
    parse_size,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import limits_for
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import THRESHOLDS, parse_thresholds

MIB, GIB = 1 << 20, 1 << 30


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("MAX", Size()),
        ("100%", Size()),
        ("90 %", Size(percent=90)),
        ("512MiB", Size(512 * MIB)),
        ("2g", Size(2 * GIB)),
        ("2 GB", Size(2 * GIB)),
        ("2Gi", Size(2 * GIB)),
        (" 1.5 GiB ", Size(3 * GIB // 2)),
        (64, Size(64 * MIB)),
        ("64k", Size(65536)),
    ],
)
def test_sizes(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize(
    "typed", ["", "0", "-1G", "101%", "1,5G", "2 gallons", "1e3", True, "9" * 5000, "1" + " " * 70 + "G"]
)
def test_bad_sizes_are_refused(typed):
    with pytest.raises(BadInput, match="size is"):
        parse_size(typed)


@pytest.mark.parametrize(
    ("typed", "seconds"), [(90, 90), ("90s", 90), ("10M", 600), ("2 hours", 7200), ("1h30m", 5400), ("1.5h", 5400)]
)
def test_durations(typed, seconds):
    assert parse_duration(typed, "duration") == seconds


@pytest.mark.parametrize("typed", ["", "0", "-5", "1:30", "8 days", "a while"])
def test_bad_durations_are_refused(typed):
    with pytest.raises(BadInput, match="duration is"):
        parse_duration(typed, "duration")


def test_thresholds_as_people_write_them():
    typed = {
        "Expected_GPU_Count": "8",
        "expected-pcie-gen": "Gen 5",
        "expected_pcie_width": "x16",
        "min_h2d_gbs": "40 GB/s",
        "pcie_warn_percent": "65%",
        "fail_on_outliers": "Yes",
        "expected_driver_version": 580,
        "min_d2h_gbs": "",
    }
    assert list(parse_thresholds(typed).values()) == [8, 5, 16, 40, 65, True, "580", None]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"pcie_fail_percent": 0.5}, "write 50"),
        ({"min_h2d_gbs": "40,5"}, "point for decimals"),
        ({"min_h2d_gbs": "nan"}, "not a number"),
        ({"min_h2d_gbs": "400 Gb/s"}, "gigabits"),
        ({"expected_driver_version": 580.10}, "quotes"),
        ({"expected_gpu_count": True}, "whole number"),
        ({"expected_pcie_width": 15}, "lanes"),
        ({"expected_gpus": 8}, "Did you mean expected_gpu_model or expected_gpu_count"),
        ({"min_h2d_gbs": 1, "MIN_H2D_GBS": 2}, "twice"),
    ],
)
def test_bad_thresholds_are_refused_with_the_cause(typed, cause):
    with pytest.raises(BadInput, match=cause):
        parse_thresholds(typed)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(list(THRESHOLDS)), st.one_of(st.text(max_size=8), st.integers(), st.floats(), st.booleans()))
def test_a_threshold_is_refused_or_reads_the_same_a_second_time(name, value):
    parsed = {}
    with contextlib.suppress(BadInput):
        parsed = parse_thresholds({name: value})
    assert parse_thresholds(parsed) == parsed


def test_a_small_percentage_survives_the_trip_from_controller_to_node():
    assert parse_thresholds(parse_thresholds({"outlier_percent": "0.5%"})) == {"outlier_percent": 0.5}


def test_the_most_specific_model_wins_and_a10_is_not_a100():
    by_model = {"a100 pcie": {"min_h2d_gbs": 3}, "A100": {"min_h2d_gbs": 2}, "A10": {"min_h2d_gbs": 9}}
    models = ["NVIDIA A100-PCIE-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA H100", None]
    assert [limits_for({"min_h2d_gbs": 1}, by_model, model)[THRESHOLDS["min_h2d_gbs"]] for model in models] == [
        3,
        2,
        1,
        1,
    ]
