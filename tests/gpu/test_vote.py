import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.compute import CompileTarget
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote import caches, tensor_cores
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.comparison import SmComparison
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.launcher import VoteLauncher
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.record import LABELS
from benchmarks.common import isolated
from benchmarks.compute import plant_and_count
from tests.support.probes import checks, finding


def test_all_sms_agree_and_a_seed_repeats_its_results(on_card):
    record, gpu = on_card("compute")
    assert (checks(record, skips=True), gpu["sms_reached"], gpu["rounds"]) == ([], gpu["sm_count"], 40)
    assert on_card("compute", seed=gpu["seed"])[1]["digests"] == gpu["digests"]
    other = on_card("compute")[1]["digests"]
    assert all(other[unit] != digest for unit, digest in gpu["digests"].items())


def test_hopper_s_own_fp8_multipliers_are_tested(on_card, card):
    if card["compute_capability"] != "9.0":
        pytest.skip("The card is no Hopper")
    gpu = on_card("compute", rounds=1)[1]
    assert ({"tensor_e4m3", "tensor_e5m2"} <= set(gpu["units"]), gpu["emulated_units"]) == (True, [])


def test_a_drill_in_each_unit_names_that_sm_and_unit(on_card):
    sound = on_card("compute", rounds=1)[1]
    drills = [{"sm": (17 * place + 5) % sound["sm_count"], "unit": unit} for place, unit in enumerate(sound["units"])]
    drills = [drill for drill in drills if drill["unit"] != "l2_cache"]
    record, gpu = on_card("compute", inject=drills)
    assert checks(record) == [("compute.wrong_sm", "fail")]
    assert gpu["wrong_sms"] == [drill | {"rounds": 40} for drill in sorted(drills, key=lambda drill: drill["sm"])]

    record, _gpu = on_card("compute", inject=[{"sm": 7, "unit": "fp32"}], seed=3)
    expected = "Drill: SM 7 gives wrong FP32 results in 40 of 40 rounds (seed 3)."
    assert finding(record, "compute.wrong_sm")["message"] == expected


def test_a_drill_in_the_l2_cache_blames_no_sm(on_card):
    record, gpu = on_card("compute", inject={"unit": "l2_cache"})
    assert (checks(record), gpu["wrong_sms"]) == ([("compute.wrong_l2", "fail")], [])
    assert record["findings"][0]["message"].startswith("Drill: The L2 cache gives 40 wrong words")


def l1_test_over_a_wrong_l2(pci_address):
    """Store one word wrongly in one slice, so that both caches return it. Give the result of the L1 cache's unit."""
    store = "t.slice[word] = "
    assert caches.L1_CACHE.count(store) == 1
    caches.L1_CACHE = caches.L1_CACHE.replace(store, f"{store}(word == 5000 && blockIdx.x == 3) ^ ")
    with Cuda(pci_address, "nvrtc") as cuda:
        comparison = SmComparison(VoteLauncher(cuda, ["l1_cache"], 1))
        comparison.run(2)
        return comparison.result()


def test_a_word_that_the_l1_cache_got_wrong_from_the_l2_is_not_blamed_on_the_sm(card):
    found = isolated(l1_test_over_a_wrong_l2, card["pci_address"])
    assert (found["wrong_sms"], found["wrong_l2"]["rounds"]) == ([], 2)


def test_a_flip_in_any_bit_of_any_unit_is_traced(card):
    planted, found = isolated(plant_and_count, card["pci_address"], 2)
    assert found == planted


def wrong_units(pci_address, architecture, seeds):
    """With another architecture's instructions, by way of PTX."""
    if architecture == 70:  # CUDA 13 does not compile for Volta, but later GPUs still have its instruction.
        architecture, tensor_cores.TURING_FP16 = 75, tensor_cores.VOLTA_FP16
    cuda, wrong = Cuda(pci_address, "nvrtc"), []
    if architecture and architecture < cuda.architecture:
        cuda.compile_target = CompileTarget(architecture, native=False)
    for seed in range(seeds):
        with cuda:
            comparison = SmComparison(
                VoteLauncher(cuda, [unit for unit in LABELS if "tensor" in unit or not architecture], seed)
            )
            comparison.run(1, against_the_host=True)
            found = comparison.result()
        wrong += [*found["unlike_the_host_in"], *found["unnoticed_in"], *found["wrong_sms"]]
        wrong += filter(None, [found["wrong_l2"]])
    return wrong


@pytest.mark.parametrize(("architecture", "seeds"), [(None, 40), (70, 1), (75, 1), (89, 1)])
def test_the_host_works_out_what_the_kernels_do(card, architecture, seeds):
    assert isolated(wrong_units, card["pci_address"], architecture, seeds) == []
