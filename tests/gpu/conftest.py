"""These tests load the machine's first NVIDIA GPU. They change none of its settings."""

import sys

import pytest

from tests.support.probes import record, run_module


@pytest.fixture(scope="session")
def card():
    gpus = run_module("facts", python=sys.executable)["ansible_facts"]["gpu_info"]["gpus"]
    if not gpus or not gpus[0]["uuid"]:
        pytest.skip("needs an NVIDIA GPU, with nvidia-ml-py and CuPy in this environment")
    return gpus[0]


@pytest.fixture
def on_card(card):
    def run(probe, **options):
        found = record(probe, gpus=[card["uuid"]], python=sys.executable, **options)
        return found, found["gpus"][0]

    return run
