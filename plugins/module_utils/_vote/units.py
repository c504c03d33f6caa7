"""The units that a GPU has, each with its kernel, its inputs and its reference."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from .._hardware.compute import CompileTarget
from . import kernels, numbers, reference, tensor_cores
from .numbers import Float, Regime
from .record import INTEGER, LABELS
from .tensor_cores import Instruction

_WITH_FP64_TENSOR_CORES = (80, 90, 100)
# Seen in the machine code. For the other architectures with FP8, the compiler converts it to FP16 and multiplies that.
_WITH_FP8_IN_MMA = (89, 120, 121)
_FIRST_WITH_FP16 = 53


class Unit(NamedTuple):
    source: str
    reference: reference.ReferenceStep | None
    steps: int = 256  # in a round. They are the same on every GPU, so that GPUs can be compared.
    reference_steps: int = 8  # enough for each kind of regime
    regimes: Callable[[Random], list[Regime]] = numbers.integer_regimes
    bits: int = 32
    emulated: bool = False  # The compiler makes other instructions of it, so the unit itself is not reached.


def _floating(kind: str, form: Float) -> Unit:
    bits, low_bits = max(form.bits, 32), form.mask(0, 0, form.fraction >> form.fraction_bits // 2, 0).keep ^ form.signs
    return Unit(
        kernels.floating(kind, bits, form.signs, low_bits),
        partial(reference.floating, form, low_bits),
        regimes=partial(numbers.float_regimes, form=form),
        bits=bits,
    )


def _tensor(instruction: Instruction, factor: Float | None, exact_digits: int = 7) -> Unit:
    """`exact_digits` keeps a sum of products within what the tensor core adds without loss: 24 bits, or 13 in FP8."""
    signs, total = factor.signs if factor else 0x80808080, numbers.FP64 if factor == numbers.FP64 else numbers.FP32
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
    """What the driver makes of PTX for a later GPU is not known, so that does not count as FP8 either."""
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
        # These are approximations, whose last bits are the architecture's own.
        "special": Unit(kernels.SPECIAL, None, regimes=partial(numbers.float_regimes, form=numbers.FP32)),
        "shuffle": Unit(kernels.SHUFFLE, reference.shuffle),
        "atomic": Unit(kernels.ATOMIC, reference.atomic, steps=128),
        "registers": Unit(kernels.REGISTER_FILE, reference.register_file, steps=64, reference_steps=2),
        "shared_memory": Unit(kernels.SHARED_MEMORY, reference.shared_memory, steps=32, reference_steps=2),
        **_tensor_units(target),
    }
    if target.architecture >= _FIRST_WITH_FP16:
        units["fp16"] = _floating("f16x2", numbers.FP16)
    return {name: units[name] for name in LABELS if name in units}
