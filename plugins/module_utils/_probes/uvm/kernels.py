"""The kernel that inverts every word of managed memory, which makes the pages migrate to the GPU."""

from __future__ import annotations

GROUP_SIZE = 256
SOURCE = r"""
extern "C" __global__ void invert(unsigned int *words, unsigned long long count) {
    unsigned long long index = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) words[index] = ~words[index];
}
"""
