import sys

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.probe import STRESS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner
from benchmarks.common import isolated
from tests.support.kernel_checks import stress_catches_faults
from tests.support.probes import checks


def test_every_precision_and_the_hot_tests_pass_whatever_cublas_is_told(on_card):
    record, gpu = on_card("stress", duration=8, environment={"NVIDIA_TF32_OVERRIDE": "0"})
    assert checks(record, skips=True) == []
    for name, result in gpu["precisions"].items():
        assert result["self_check"], name
        # So a card at half the rate would fail.
        assert result["tflops"] / 2 < gpu["bounds"][f"{name}_tflops"]["fail"] < result["tflops"], name
    memory, vote = gpu["hot_memory"], gpu["hot_vote"]
    assert (memory["self_check"], vote["sms_reached"], vote["unnoticed_in"]) == (True, gpu["sm_count"], [])
    assert memory["passes"] > 2
    assert (gpu["hot_replay"]["steps"], gpu["hot_replay"]["self_check"]) == (8, True)
    assert gpu["memory_temperature_c"]["peak"] > gpu["memory_temperature_c"]["before"]


def test_a_wrong_reference_and_a_product_that_never_ran_are_seen_at_every_magnitude(card):
    assert set(isolated(stress_catches_faults, card["pci_address"]).values()) == {(True, True, True)}


def test_the_card_cools_in_a_rest_and_is_loaded_again(card):
    # One short rest, which the options would refuse.
    parameters = STRESS.parameters({"duration": 10, "precisions": "bf16"}) | {"rest_s": 4, "rest_every_s": 3}
    with Runner() as runner:
        record = runner.run(STRESS, parameters, parse_settings({"python": sys.executable, "gpus": [card["uuid"]]}))
    gpu = record["gpus"][0]
    assert (checks(record, skips=True), gpu["rests"]) == ([], 1)
    watts = gpu["series"]["power_w"]
    assert watts[len(watts) // 2] < 0.5 * min(watts[3], watts[-2], gpu["power_w"]["mean"])
