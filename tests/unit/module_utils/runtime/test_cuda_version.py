from __future__ import annotations

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import cuda_version


@pytest.mark.parametrize(
    ("version", "capabilities", "cuda"),
    [
        (None, [], None),
        ("525.60.13", [80], 12),
        ("575.57.08", [100], 12),
        ("580.65.06", [75], 13),
        ("580.65.06", [70], 12),
        ("580.65.06", [70, 90], 12),
        ("580.65.06", [103], 13),
        ("1000.1", [], 13),
    ],
)
def test_cuda_suits_both_driver_and_gpus(version, capabilities, cuda):
    assert cuda_version.choose_cuda(version, capabilities) == cuda


@pytest.mark.parametrize(
    ("version", "capabilities", "words"),
    [
        ("470.82.01", [80], "Driver 470.82.01 is too old"),
        ("575.57.08", [103], "10.3 need CUDA 13.*580"),
        ("580.65.06", [70, 121], "Neither.*7.0 and 12.1"),
    ],
)
def test_no_suitable_cuda_is_explained(version, capabilities, words):
    with pytest.raises(Problem, match=words):
        cuda_version.choose_cuda(version, capabilities)


def surveyed(node):
    survey = cuda_version.survey_driver(str(node.root), None)
    return survey["version"], survey["capabilities"], survey["settled"]


def test_nvml_is_believed_where_sysfs_shows_nothing(node, nvml):
    nvml("580.65.06", 90, 70, 90)
    assert surveyed(node) == ("580.65.06", [70, 90], True)


def test_a_lost_gpu_does_not_hide_the_others(node, nvml):
    nvml("580.65.06", 0, 90)
    assert surveyed(node) == ("580.65.06", [90], False)


@pytest.mark.parametrize("answer", ["", "hang"])
@pytest.mark.parametrize(("device_id", "capabilities"), [("0x2330", []), ("0x1db6", [70])])
def test_sysfs_stands_in_for_a_broken_nvml(node, nvml, monkeypatch, answer, device_id, capabilities):
    monkeypatch.setattr(cuda_version, "NVML_TIMEOUT_S", 0.5)
    node.add_gpu(device_id)
    node.load_driver("580.65.06")
    nvml(answer)
    assert surveyed(node) == ("580.65.06", capabilities, False)


def test_a_guess_is_not_kept(node, nvml):
    node.load_driver("580.65.06")
    guess = cuda_version.survey_driver(str(node.root), None)
    nvml("580.65.06", 70)
    assert cuda_version.survey_driver(str(node.root), guess)["capabilities"] == [70]
