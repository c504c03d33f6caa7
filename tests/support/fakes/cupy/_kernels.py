"""What each kernel does on a stand-in GPU. Each takes a Launch, then the real kernel's arguments."""

import ctypes

from _world import Misuse

from . import _collective_data, _memory_kernels, _peers, _replay, _stretches, _vote

_INVERTED = bytes(range(255, -1, -1))


def _count(launch, counter, amount):
    ctypes.c_uint64.from_address(launch.address(counter, 8)).value += amount


def _invert(launch, pointer, words):
    size = 4 * min(words, launch.threads)
    address = launch.address(pointer, size)
    if not launch.spec["corrupts_managed"]:
        ctypes.memmove(address, ctypes.string_at(address, size).translate(_INVERTED), size)
    if launch.allocation(pointer, size).kind == "managed":
        launch.device.migrated_bytes += size
    launch.device.spend(size / 3e9)


def _randomize(launch, matrix, bits, fraction_bits, top, _spread, _seed):
    if not 0 < top < 2 ** (bits - 1 - fraction_bits) - 1:
        raise Misuse(f"{top} is no exponent of a finite, normal number")
    launch.address(matrix, launch.threads * bits // 8)


def _compare(launch, result, reference, counter):
    """Matrices stay all zeros, to cost no memory. This reads only the last word, where the probe plants a flip."""
    size = 16 * launch.threads
    launch.address(reference, size)
    last_word = ctypes.c_uint32.from_address(launch.address(result, size) + size - 4)
    wrong = launch.spec["wrong_words_per_product"]
    if last_word.value:
        wrong += 1
    _count(launch, counter, 0 if launch.spec["blind"] else wrong)
    last_word.value = 0


def _spot_check(launch, a, b, product, order, depth, _transposed, bits, *more):
    product_bits, counter = more[3], more[-1]
    for matrix, size in ((a, depth * bits), (b, depth * bits), (product, order * product_bits)):
        launch.address(matrix, order * size // 8)
    _count(launch, counter, launch.spec["wrong_in_reference"])


def _pattern(launch, words, size, seed, period):
    if 8 * launch.threads < size:
        raise Misuse(f"{launch.threads} threads of {launch.name} do not cover {size} bytes")
    launch.allocation(words, size + -size % 8)
    return _stretches.Pattern(seed, period, words)


def _stamp(launch, words, size, seed, period):
    _stretches.write(words, words + size, _pattern(launch, words, size, seed, period))


def _wrong_real_bytes(address, offset, size, seed, period):
    """Count the wrong bytes among those that the CPU wrote. The CPU writes only patterns with a short period."""
    if 8 * period > 1 << 20:
        return size
    tile = b"".join(_split_mix(seed + word).to_bytes(8, "little") for word in range(period))
    expected = (tile * (size // len(tile) + 2))[offset % len(tile) :][:size]
    actual = ctypes.string_at(address, size)
    if actual == expected:
        return 0
    difference = int.from_bytes(actual, "little") ^ int.from_bytes(expected, "little")
    return size - difference.to_bytes(size, "little").count(0)


def _split_mix(x):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> shift) * factor % 2**64
    return x ^ x >> 31


def _verify(launch, words, size, seed, period, tally):
    expected = _pattern(launch, words, size, seed, period)
    for start, end, content in _stretches.read(words, words + size):
        if content is None and not launch.spec["blind"]:
            address = launch.address(start, end - start)
            _count(launch, tally, _wrong_real_bytes(address, start - words, end - start, seed, period))
        elif content != expected and not launch.spec["blind"]:
            _count(launch, tally, end - start)
    _count(launch, tally + 8, 1)
    _stretches.write(words, words + size, _stretches.WRONG)


def _prefill(launch, words, size, seed, period):
    _pattern(launch, words, size, seed, period)
    _stretches.write(words, words + size, _stretches.WRONG)


def _push(launch, target, source, size):
    if size % 16 or 16 * launch.threads < size:
        raise Misuse(f"{launch.threads} threads of push do not move exactly {size} bytes")
    _peers.Transfer(launch.device, target, source, size, "stores").queue()


def _peek(launch, words, tally):
    content = _stretches.read(words, words + 8)[0][2]
    word = _split_mix(content.seed + (words - content.origin) // 8) if isinstance(content, _stretches.Pattern) else 0
    ctypes.c_uint64.from_address(launch.address(tally + 16, 8)).value = word


def _chase(launch, words, count, seed, loads, tally):
    if launch.threads != 1 or count & (count - 1):
        raise Misuse("chase takes one thread, and a number of words that is a power of two")
    source = launch.allocation(words, 8 * count).device
    sound = all(getattr(content, "seed", None) == seed for *_, content in _stretches.read(words, words + 8 * count))
    _count(launch, tally, _peers.wrong_bytes_loaded(launch.device, source, loads) if sound else 8 * loads)
    _count(launch, tally + 8, 1)


KERNELS = {
    "prefill": _prefill,
    "push": _push,
    "peek": _peek,
    "chase": _chase,
    "stamp": _stamp,
    "verify": _verify,
    "invert": _invert,
    "randomize": _randomize,
    "compare": _compare,
    "spot_check": _spot_check,
    "vote": _vote.run,
    **dict.fromkeys(_replay.NAMES, _replay.run),
    **_collective_data.KERNELS,
    **dict.fromkeys(_memory_kernels.VECTORS_PER_THREAD, _memory_kernels.run),
}
