"""The kinds of work (units) that the vote can run on a GPU, each with its kernel, its inputs and its CPU version."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from .._hardware.compute import CompileTarget
from . import caches, kernels, numbers, reference, tensor_cores
from .numbers import Float, Regime
from .record import INTEGER, L1_CACHE, L2_CACHE, LABELS
from .tensor_cores import Instruction

_WITH_FP64_TENSOR_CORES = (80, 90, 100)
# On these architectures, the mma instruction multiplies in FP8. On the others, the compiler converts to FP16 first.
_WITH_FP8_IN_MMA = (89, 120, 121)
_FIRST_WITH_FP16 = 53
_FIRST_WITH_L1_IN_SHARED_MEMORY = 70


class Unit(NamedTuple):
    """One kind of work in the vote."""

    source: str
    reference: reference.ReferenceStep | None  # the same step on the CPU; None if the CPU cannot match it exactly
    steps: int = 256  # Every GPU runs this many steps in a round, so that GPUs' results can be compared.
    reference_steps: int = 8  # The CPU repeats this many steps, enough to meet each kind of operand.
    regimes: Callable[[Random], list[Regime]] = numbers.integer_regimes
    bits: int = 32
    emulated: bool = False  # The compiler may use other instructions, so the intended hardware may go untested.
    timed: bool = True  # False if sound SMs differ in speed, as they do in their distance from the L2 cache


def _floating(kind: str, form: Float) -> Unit:
    bits = max(form.bits, 32)
    # A mask of the lower half of each number's fraction.
    low_bits = form.mask(0, 0, form.fraction >> form.fraction_bits // 2, 0).keep ^ form.signs
    return Unit(
        kernels.floating(kind, bits, form.signs, low_bits),
        partial(reference.floating, form, low_bits),
        regimes=partial(numbers.float_regimes, form=form),
        bits=bits,
    )


def _tensor(instruction: Instruction, factor: Float | None, exact_digits: int = 7) -> Unit:
    """Return the work for one tensor-core instruction. `factor` is the format of A and B, or None for 8-bit integers.

    In the steps that the CPU repeats, an input has only `exact_digits` bits of fraction. The sums then fit into the
    bits that a tensor core adds without rounding: 24, or 13 in FP8.
    """
    signs = factor.signs if factor else 0x80808080
    total = numbers.FP64 if factor == numbers.FP64 else numbers.FP32
    return Unit(
        tensor_cores.source(instruction, signs),
        partial(reference.tensor, instruction, factor, signs),
        steps=128,
        reference_steps=numbers.EXACT_REGIMES,
        regimes=partial(numbers.tensor_regimes, factor=factor, total=total, exact_digits=exact_digits)
        if factor
        else numbers.integer_regimes,
        bits=instruction.bits,
    )


def _fp8(target: CompileTarget, kind: str, form: Float) -> Unit:
    """Return the work for one FP8 format.

    If the driver compiles the kernel from PTX, we cannot know whether it uses FP8 hardware. So it counts as emulated.
    """
    is_native = target.has_warpgroups or (target.native and target.architecture in _WITH_FP8_IN_MMA)
    return _tensor(tensor_cores.fp8(kind, target.has_warpgroups), form, exact_digits=2)._replace(emulated=not is_native)


def _tensor_units(target: CompileTarget) -> dict[str, Unit]:
    architecture, units = target.architecture, {}
    if architecture >= 70:
        units["tensor_fp16"] = _tensor(tensor_cores.VOLTA_FP16, numbers.FP16)
    if architecture >= 75:
        units["tensor_fp16"] = _tensor(tensor_cores.TURING_FP16, numbers.FP16)
        units["tensor_int8"] = _tensor(tensor_cores.TURING_INT8, None)
    if architecture >= 80:
        units["tensor_fp16"] = _tensor(tensor_cores.FP16, numbers.FP16)
        units["tensor_int8"] = _tensor(tensor_cores.INT8, None)
        units["tensor_bf16"] = _tensor(tensor_cores.BF16, numbers.BF16)
        units["tensor_tf32"] = _tensor(tensor_cores.TF32, numbers.FP32)
    if architecture in _WITH_FP64_TENSOR_CORES:
        units["tensor_fp64"] = _tensor(tensor_cores.FP64, numbers.FP64, exact_digits=22)
    if architecture >= 89:
        units["tensor_e4m3"] = _fp8(target, "e4m3", numbers.E4M3)
        units["tensor_e5m2"] = _fp8(target, "e5m2", numbers.E5M2)
    return units


def units_of(target: CompileTarget) -> dict[str, Unit]:
    units = {
        INTEGER: Unit(kernels.INTEGER, reference.integer),
        "fp32": _floating("f32", numbers.FP32),
        "fp64": _floating("f64", numbers.FP64),
        # The GPU only approximates sin, log and the like, differently on each architecture. The CPU cannot match it.
        "special": Unit(kernels.SPECIAL, None, regimes=partial(numbers.float_regimes, form=numbers.FP32)),
        "shuffle": Unit(kernels.SHUFFLE, reference.shuffle),
        "atomic": Unit(kernels.ATOMIC, reference.atomic, steps=128),
        "registers": Unit(kernels.REGISTER_FILE, reference.register_file, steps=64, reference_steps=2),
        "shared_memory": Unit(kernels.SHARED_MEMORY, reference.shared_memory, steps=32, reference_steps=2),
        # Its kernel compares each word itself, which leaves the CPU nothing to check.
        L2_CACHE: Unit(caches.L2_CACHE, None, steps=8, bits=64, timed=False),
        **_tensor_units(target),
    }
    if target.architecture >= _FIRST_WITH_L1_IN_SHARED_MEMORY:
        steps = 2 * caches.L1_READS_PER_WRITE
        units[L1_CACHE] = Unit(caches.L1_CACHE, reference.l1_cache, steps=steps, reference_steps=1, timed=False)
    if target.architecture >= _FIRST_WITH_FP16:
        units["fp16"] = _floating("f16x2", numbers.FP16)
    return {name: units[name] for name in LABELS if name in units}
