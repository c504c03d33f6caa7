"""The memory test's patterns, written from their description and not from the kernels.

`word` is a word's index in the region: a Python integer, or a NumPy array of uint64.
"""

ONES = 0xFFFFFFFF


def scramble(x):
    x = x & ONES
    x = (x ^ x >> 16) * 0x85EBCA6B & ONES
    x = (x ^ x >> 13) * 0xC2B2AE35 & ONES
    return x ^ x >> 16


def _either(selector, if_zero, if_one):
    return (1 - selector) * if_zero + selector * if_one


def pattern_word(kind, a, b, word):
    shape = kind & 7
    if shape == 0:  # two words in turn
        value = _either(word % 2, a, b)
    elif shape == 1:  # a walking one
        value = 2 ** ((word + a) % 32)
    elif shape == 2:  # each eight bytes' own offset, little-endian
        value = word // 2 * 8 >> 32 * (word % 2) & ONES
    elif shape == 3:  # hashed
        key = scramble(word // 4 ^ a) + b + (word >> 34) * 0x632BE5AB
        factors = _either(word % 2, 0x9E3779B1, 0x85EBCA77), _either(word % 2, 0xC2B2AE3D, 0x27D4EB2F)
        value = (key & ONES) * _either(word // 2 % 2, *factors) & ONES
        value ^= value >> 15
    else:  # every twentieth word
        value = _either(((word + 20 - b) % 20 + 19) // 20, a, a ^ ONES)
    return value ^ (ONES if kind & 8 else 0)
