"""The replay's kernels on a stand-in GPU. Nothing is computed: an operation's hash follows from its seed.

tests/gpu compares the real kernels with a reference.
"""

import ctypes

from _world import Misuse

NAMES = (
    *("hash_product", "seeded_tokens", "seeded_checkpoint", "adam", "to_half", "to_fp8", "add", "swap_axes"),
    *("rms_norm", "rms_norm_gradient", "causal_softmax", "softmax_gradient", "cross_entropy_gradient"),
    *("swiglu", "swiglu_gradient", "top_two_gates", "count_tokens", "gather", "scatter_add", "gates_gradient"),
)


def _error(device, index, step_seed):
    """Return a number that is 0 unless a fault has hit this operation or, as errors spread, an earlier one."""
    step = list(device.passes).index(step_seed) + 1
    return sum(
        fault.get("error", 1)
        for fault in device.spec["wrong_operations"]
        if fault["operation"] <= index and step in fault["steps"]
        if fault.get("always") or device.passes[step_seed] % 2 == 0
        if device.is_hot or not fault.get("when_hot")
    )


def run(launch, _output, hash_pointer, planted, seed, *_):
    device = launch.device
    if launch.name == "to_fp8" and launch.architecture < 89:
        raise Misuse("The kernel was compiled without FP8")
    tensor_hash = ctypes.c_uint64.from_address(launch.address(hash_pointer, 8))
    if tensor_hash.value:
        raise Misuse("The hash does not start at zero")
    index = (hash_pointer - launch.allocation(hash_pointer, 8).pointer) // 8
    if index == 0:
        device.passes[seed] += 1
        device.is_in_a_step = True
    tensor_hash.value = seed + (planted >= 0 and not launch.spec["blind"])
    if device.spec["wrong_operations"]:
        tensor_hash.value += _error(device, index, seed - index) << 32
    device.spend(0.08 / launch.spec["rates"]["memory_gbs"])
