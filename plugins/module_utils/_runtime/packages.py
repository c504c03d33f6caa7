"""The packages that the workers need, by CUDA version, Python and architecture. Set-up and wheelhouses share this."""

from __future__ import annotations

import os
import sys
from typing import Literal, NamedTuple


class NodePlatform(NamedTuple):
    cuda: int | None
    python: tuple[int, int]
    arch: str

    @property
    def python_version(self) -> str:
        return "{}.{}".format(*self.python)

    def __str__(self) -> str:
        return f"Python {self.python_version} on {self.arch} with " + (f"CUDA {self.cuda}" if self.cuda else "no CUDA")


# With "auto" a node gets NCCL, if possible, unless it has only one GPU. With "yes" it is an error if it cannot.
NcclPolicy = Literal["no", "auto", "if_possible", "yes"]
CUDA_CHOICES = {"12": 12, "13": 13, "none": None}

CUPY_PYTHONS = [(3, minor) for minor in range(9, 15)]  # those that the pinned releases have wheels for
CUPY_PYTHONS_IN_WORDS = "Python {}.{} to {}.{}".format(*CUPY_PYTHONS[0], *CUPY_PYTHONS[-1])

_COMPILER = {
    12: ["nvidia-cuda-nvrtc-cu12==12.8.*", "nvidia-cuda-runtime-cu12==12.8.*"],
    13: ["nvidia-cuda-nvrtc==13.0.*", "nvidia-cuda-runtime==13.0.*"],
}
# The CUPTI library is pinned too, or pip would pick a newer minor version than cupti-python was built for.
_CUPTI = {
    12: ["cupti-python==12.8.0", "nvidia-cuda-cupti-cu12==12.8.*"],
    13: ["cupti-python==13.0.1", "nvidia-cuda-cupti==13.0.*", "cuda-bindings==13.0.*"],
}
_CUBLAS = {12: "nvidia-cublas-cu12==12.8.*", 13: "nvidia-cublas==13.1.*"}
_NCCL = {12: "nvidia-nccl-cu12==2.28.9", 13: "nvidia-nccl-cu13==2.28.9"}
# What the controller and the node command need, by the name that is imported. pyproject.toml lists the same.
LIBRARIES = {"msgspec": "msgspec>=0.18", "prometheus_client": "prometheus-client>=0.9"}


def this_node(cuda: int | None) -> NodePlatform:
    return NodePlatform(cuda, sys.version_info[:2], os.uname().machine)


def _has_pyopencl_wheel(target: NodePlatform) -> bool:
    return target.arch == "x86_64" or target.python >= (3, 10)


def has_cupy_wheel(target: NodePlatform) -> bool:
    """Or needs none."""
    return target.cuda is None or target.python in CUPY_PYTHONS


def has_cupti_wheel(target: NodePlatform) -> bool:
    if target.cuda == 12:
        return target.arch == "x86_64" and target.python <= (3, 12)
    return target.python <= (3, 13)


def requirements(
    target: NodePlatform, *, with_cublas: bool, with_nccl: bool = False, with_command: bool = False
) -> list[str]:
    basics = ["nvidia-ml-py", *(["pyopencl"] if _has_pyopencl_wheel(target) else [])]
    if with_command:
        basics += LIBRARIES.values()
    if target.cuda is None:
        return basics
    # CuPy 14 dropped Python 3.9, and 14.3 conflicts with cupti-python 12.8.
    cupy = "13.6.0" if target.python < (3, 10) else "14.2.0"
    return [
        *basics,
        f"cupy-cuda{target.cuda}x=={cupy}",
        *_COMPILER[target.cuda],
        *(_CUPTI[target.cuda] if has_cupti_wheel(target) else []),
        *([_CUBLAS[target.cuda]] if with_cublas else []),
        *([_NCCL[target.cuda]] if with_nccl else []),
    ]
