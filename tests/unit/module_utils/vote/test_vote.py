"""The vote's inputs and the host's reference. tests/gpu/test_vote.py compares the real kernels with that reference."""

import math
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.compute import CompileTarget
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote import caches, numbers, reference
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.units import units_of

HOPPER = units_of(CompileTarget(90, native=True))
FORMS = {"fp16": numbers.FP16, "fp32": numbers.FP32, "fp64": numbers.FP64}
FACTORS = {"tensor_fp16": numbers.FP16, "tensor_bf16": numbers.BF16, "tensor_tf32": numbers.FP32}
FACTORS |= {"tensor_e4m3": numbers.E4M3, "tensor_e5m2": numbers.E5M2, "tensor_fp64": numbers.FP64}


def drawn(form, mask, rng):
    return form.values(rng.getrandbits(64) & mask.keep | mask.force)


@pytest.mark.parametrize("name", FORMS)
def test_formats_are_read_as_numpy_reads_them(name):
    form, rng = FORMS[name], Random(1)
    for _ in range(2000):
        raw = rng.randbytes(max(form.bits // 8, 4))
        expected = np.frombuffer(raw, f"<f{form.bits // 8}")
        if not np.isnan(expected).any():
            assert form.values(int.from_bytes(raw, "little")) == expected.tolist()


@pytest.mark.parametrize(("name", "form"), (FORMS | FACTORS).items())
def test_inputs_are_finite_and_span_the_range_with_subnormals_and_dense_digits(name, form):
    rng = Random(2)
    regimes = HOPPER[name].regimes(rng)
    sizes = [abs(x) for regime in regimes for mask in regime[:2] for _ in range(20) for x in drawn(form, mask, rng)]
    assert all(map(math.isfinite, sizes))
    exponents = {math.frexp(size)[1] - 1 + form.bias for size in sizes if size}
    assert min(exponents) <= 0
    assert {exponent * 7 // form.top for exponent in exponents} >= set(range(7))
    assert any(
        math.frexp(size)[0] == 1 - 2 ** -(form.fraction_bits + 1) or math.frexp(size)[0] > 0.999 for size in sizes
    )


@pytest.mark.parametrize(("name", "factor"), FACTORS.items())
def test_the_sums_that_the_host_checks_need_no_rounding_and_are_never_zero(name, factor):
    total, rng = numbers.FP64 if factor == numbers.FP64 else numbers.FP32, Random(3)
    kept_bits = {8: 13, 64: 53}.get(factor.bits, 24)
    for a, b, c in HOPPER[name].regimes(rng)[: numbers.EXACT_REGIMES] * 30:
        terms = [
            Fraction(x) * Fraction(y) for _ in range(8) for x, y in zip(drawn(factor, a, rng), drawn(factor, b, rng))
        ]
        terms.append(Fraction(drawn(total, c, rng)[0]))
        finest = min(Fraction(term.numerator & -term.numerator, term.denominator) for term in terms)
        assert sum(terms) != 0
        assert sum(map(abs, terms)) / finest < 2**kept_bits


@pytest.mark.parametrize("name", [name for name, unit in HOPPER.items() if unit.reference])
def test_a_wrong_bit_in_any_value_reaches_the_signature(name, monkeypatch):
    unit, rng, keep = HOPPER[name], Random(4), reference.Warp.keep
    regimes, calls, wrong_call = unit.regimes(rng)[:1], [], [None]

    def faulty_keep(warp, lanes, bits=32):
        value = list(lanes)
        # The lowest bit of a number is the one that rounding would lose, and it never makes one infinite.
        value[7] ^= len(calls) == wrong_call[0]
        calls.append(bits)
        return keep(warp, value, bits)

    def signature(call):
        calls.clear()
        wrong_call[0] = call
        return reference.signature(unit.reference, regimes, 5, 4096)

    monkeypatch.setattr(reference.Warp, "keep", faulty_keep)
    sound = signature(None)
    assert signature(None) == sound
    assert sound not in [signature(call) for call in range(len(calls))]


@pytest.mark.parametrize(
    ("sms", "shared_kib", "l1_kib", "l2_mib"),
    [
        (80, 96, 128, 6),
        (40, 64, 64, 4),
        (108, 163, 192, 40),
        (14, 163, 192, 5),
        (58, 99, 128, 48),
        (148, 227, 256, 126),
    ],
    ids=["V100", "T4", "A100", "A100 MIG 1g", "L4", "B200"],
)
def test_the_slices_fill_much_of_each_cache_and_fit_in_it(sms, shared_kib, l1_kib, l2_mib):
    assert 0.75 <= caches.l1_slice_bytes(shared_kib << 10) / (l1_kib << 10) <= 1
    assert 0.4 < sms * caches.l2_slice_bytes(l2_mib << 20, sms) / (l2_mib << 20) <= 0.5


def test_each_architecture_gets_the_tensor_cores_that_it_has():
    def kinds(architecture):
        return {name[7:] for name in units_of(CompileTarget(architecture, native=True)) if name.startswith("tensor_")}

    ampere = {"fp16", "int8", "bf16", "tf32"}
    assert [kinds(each) for each in (61, 70, 75, 86)] == [set(), {"fp16"}, {"fp16", "int8"}, ampere]
    assert [kinds(each) - ampere for each in (80, 89, 90)] == [{"fp64"}, {"e4m3", "e5m2"}, {"fp64", "e4m3", "e5m2"}]
