"""A GPU's MIG layout: the instances into which it is split, and how much of the GPU they cover.

A *GPU instance* owns a share of the memory. Its SMs go to one or more *compute instances*, which share that memory.
Here "instance" means a compute instance, because that is what a job or a worker runs on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict


class Instance(TypedDict):
    id: str  # the parent's PCI address, the GPU instance and the compute instance, as in "0000:3b:00.0/3/0"
    uuid: str
    profile: str  # such as "1g.10gb"
    gpu_instance: int
    sm_count: int
    memory_bytes: int
    sm_share: float  # of the SMs that MIG can give out, from 0 to 1
    memory_share: float  # of the memory that MIG can give out, from 0 to 1
    in_use: bool  # whether a process ran on it when the GPUs were listed


def siblings_of(instance: Instance, layout: Iterable[Instance]) -> list[Instance]:
    """Return the other instances that use the same memory."""
    return [each for each in layout if each["gpu_instance"] == instance["gpu_instance"] and each != instance]


def one_for_each_memory(instances: Iterable[Instance]) -> list[Instance]:
    """Return the largest compute instance of each GPU instance."""
    smallest_first = sorted(instances, key=lambda instance: instance["sm_count"])
    return list({instance["gpu_instance"]: instance for instance in smallest_first}.values())


def percent_left_out(layout: list[Instance]) -> tuple[int, int]:
    """Return how much of the GPU's SMs, and of its memory, lies in no instance."""
    sms = sum(instance["sm_share"] for instance in layout)
    memory = sum(instance["memory_share"] for instance in one_for_each_memory(layout))
    return max(round(100 * (1 - sms)), 0), max(round(100 * (1 - memory)), 0)


def layout_in_words(layout: Iterable[Instance]) -> str:
    """Return text such as "2 x 1g.10gb + 3g.40gb"."""
    counts = sorted(Counter(instance["profile"] for instance in layout).items())
    return " + ".join(profile if count == 1 else f"{count} x {profile}" for profile, count in counts)


def instance_in_words(instance: Instance) -> str:
    return f"MIG instance {instance['id'].partition('/')[2]} ({instance['profile']})"
