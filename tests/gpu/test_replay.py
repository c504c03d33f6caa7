"""The replay's real kernels and products: their arithmetic, that they repeat, and that planted faults are placed."""

import numpy as np
import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.compute import CompileTarget
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.comparison import Replay
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.launcher import StepLauncher
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.model import SHAPES, precisions_of, training_step
from benchmarks.common import isolated
from benchmarks.training_step import plant_and_count
from tests.support import replay_reference as reference
from tests.support.probes import checks, finding

# Twice the relative error of rounding to each precision. In FP32, only Adam's small changes are compared.
OWN_ERROR = {"fp8": 2**-4, "bf16": 2**-8, "fp16": 2**-11, "fp32": 2**-12, "int64": 0}
WHOLE_STEP_ERROR = {("fp16",): 0.004, ("bf16",): 0.03, ("bf16", "fp8"): 0.15}


def as_an_older_gpu(cuda, architecture):
    """Compile for an older GPU, by way of PTX, so that this one also runs the precisions of those."""
    if architecture < cuda.architecture:
        cuda.compile_target = CompileTarget(architecture, native=False)
    return precisions_of(cuda.compile_target.architecture)


def errors_and_repeats(pci_address, architecture):
    with Cuda(pci_address, "nvrtc", "cublas") as cuda:
        precisions = as_an_older_gpu(cuda, architecture)
        errors = list(reference.relative_errors(cuda, StepLauncher(cuda, training_step(reference.TINY, precisions))))
        replay = Replay(cuda, seed=3, steps=2)
        repeats = replay.run_step() and replay.run_step() and replay.result()["self_check"]
        # Once a tensor overflows, the rest of the step is all NaN and tests nothing.
        launcher = StepLauncher(cuda, training_step(SHAPES["full"], precisions))
        launcher.run(1)
        last = reference.read_from(cuda, launcher, launcher.graph.operations[-1].output)
        weights = [each.output for each in launcher.graph.operations if each.name == "router_adam_update"]
        is_finite = all(np.isfinite(reference.read_from(cuda, launcher, each)).all() for each in weights)
    return precisions, errors, repeats and is_finite and 0.001 < last.std() < 10


@pytest.mark.parametrize("architecture", [75, 80, 999])
def test_a_small_step_agrees_with_float64_and_a_full_one_repeats(card, architecture):
    precisions, errors, is_sound = isolated(errors_and_repeats, card["pci_address"], architecture)
    rounded = [(own, whole) for operation, own, whole in errors if operation.output.precision == precisions[0]]
    print(precisions, "the largest errors, of one operation and over the step:", np.max(rounded, axis=0))
    assert [(each.name, own) for each, own, _whole in errors if not own <= OWN_ERROR[each.output.precision]] == []
    assert [(each.name, whole) for each, _own, whole in errors if not whole <= WHOLE_STEP_ERROR[precisions]] == []
    assert is_sound


def test_a_sound_gpu_gives_the_same_digests_in_another_process(on_card):
    (record, gpu), (_, again), (_, other) = on_card("replay"), on_card("replay"), on_card("replay", seed=2)
    assert (checks(record), gpu["self_check"], gpu["wrong_steps"]) == ([], True, 0)
    for key in ("step_digests", "operation_digests"):
        assert gpu[key] == again[key] != other[key]


def test_a_bit_planted_in_any_operation_is_placed(card):
    planted, placed = isolated(plant_and_count, card["pci_address"], 1)
    assert placed == planted


def test_a_drill(on_card):
    record, gpu = on_card("replay", inject={"step": 12, "layer": 2, "operation": "attention_scores"})
    assert checks(record) == [("replay.differs", "fail")]
    place = f"step 12, layer 2, attention scores ({gpu['precisions'][0].upper()}), in 1 of {gpu['steps']} steps"
    assert place in finding(record, "replay.differs")["message"]
