"""The loads of a MIG instance, on a real GPU whose settings stay as they are.

The survey is changed to show the card as one instance with the card's own UUID. So each worker must find its target by
that UUID alone, and the record is put together and judged as under MIG.
"""

import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner
from tests.support.probes import checks, finding


def show_as_an_instance(survey):
    gpu = survey.gpus[0]
    instance = {"id": f"{gpu['pci_address']}/0/0", "uuid": gpu["uuid"], "profile": "whole", "gpu_instance": 0}
    instance |= {"sm_count": 1, "memory_bytes": 1, "sm_share": 1.0, "memory_share": 1.0, "in_use": False}
    gpu |= {"mig_enabled": True, "instances": [instance]}


@pytest.fixture(scope="module")
def run(card):
    settings = parse_settings({"python": sys.executable, "gpus": [card["uuid"]]})
    with Runner(on_survey=show_as_an_instance) as runner:
        yield lambda name, **options: runner.run(PROBES[name], PROBES[name].parameters(options), settings)


@pytest.mark.parametrize(
    ("probe", "options", "total"),
    [
        ("memtest", {}, "bandwidth_gbs"),
        ("compute", {}, "tested"),
        ("replay", {}, "tested"),
        ("pcie", {}, "h2d_gbs"),
        ("stress", {"duration": 3, "precisions": ["fp16"]}, "fp16_tflops"),
    ],
)
def test_a_target_that_is_chosen_by_uuid_passes(run, probe, options, total):
    record = run(probe, **options)
    parent = record["gpus"][0]
    assert checks(record) == []
    assert [instance["status"] for instance in parent["mig"]["instances"]] == ["pass"]
    assert parent[total] > 0


def test_a_planted_flip_names_the_instance(run, card):
    found = finding(run("memtest", size="1GiB", inject=[{"offset": 4096, "bit": 3}]), "memtest.errors")
    assert (found["subject"]["kind"], found["gpu"], found["measured"]) == ("instance", card["pci_address"], 1)
