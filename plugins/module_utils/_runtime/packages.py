"""Which Python packages a node needs, by CUDA version, Python and architecture. Set-up and wheelhouses share this."""

from __future__ import annotations

import os
import sys
from typing import Literal, NamedTuple


class NodePlatform(NamedTuple):
    """All that decides which wheels fit a node."""

    cuda: int | None  # The major version, or None for a node that gets no CUDA libraries.
    python: tuple[int, int]
    arch: str

    @property
    def python_version(self) -> str:
        return "{}.{}".format(*self.python)

    def __str__(self) -> str:
        cuda = f"CUDA {self.cuda}" if self.cuda else "no CUDA"
        return f"Python {self.python_version} on {self.arch} with {cuda}"


# Whether set-up installs NCCL. With "yes", failing to install it is an error; with "if_possible" it is not.
# "auto" is like "if_possible", but skips a node that has exactly one GPU.
NcclPolicy = Literal["no", "auto", "if_possible", "yes"]
CUDA_CHOICES = {"12": 12, "13": 13, "none": None}

CUPY_PYTHONS = [(3, minor) for minor in range(9, 15)]  # The Pythons that our pinned CuPy releases have wheels for.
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
# The libraries that both the controller and the command fleetcheck-gpu need: each import name, with its requirement
# for pip. Keep pyproject.toml and meta/ee-requirements.txt in step.
LIBRARIES = {"msgspec": "msgspec>=0.18", "prometheus_client": "prometheus-client>=0.9", "yaml": "pyyaml>=5.1"}


def this_node(cuda: int | None) -> NodePlatform:
    return NodePlatform(cuda, sys.version_info[:2], os.uname().machine)


def _has_pyopencl_wheel(platform: NodePlatform) -> bool:
    return platform.arch == "x86_64" or platform.python >= (3, 10)


def lacks_cupy_wheel(platform: NodePlatform) -> bool:
    """Return whether the platform needs CuPy, and CuPy has no wheel for its Python."""
    return platform.cuda is not None and platform.python not in CUPY_PYTHONS


def has_cupti_wheel(platform: NodePlatform) -> bool:
    if platform.cuda == 12:
        return platform.arch == "x86_64" and platform.python <= (3, 12)
    return platform.python <= (3, 13)


def requirements(
    platform: NodePlatform,
    *,
    with_cublas: bool,
    with_nccl: bool = False,
    with_command: bool = False,
    with_nvml: bool = True,
) -> list[str]:
    """Return what pip must install. `with_command` adds the libraries of the command fleetcheck-gpu."""
    wanted = ["nvidia-ml-py"] if with_nvml else []
    if _has_pyopencl_wheel(platform):
        wanted.append("pyopencl")
    if with_command:
        wanted += LIBRARIES.values()
    if platform.cuda is None:
        return wanted
    # CuPy 14 dropped Python 3.9, and 14.3 conflicts with cupti-python 12.8.
    cupy_version = "13.6.0" if platform.python < (3, 10) else "14.2.0"
    wanted += [f"cupy-cuda{platform.cuda}x=={cupy_version}", *_COMPILER[platform.cuda]]
    if has_cupti_wheel(platform):
        wanted += _CUPTI[platform.cuda]
    if with_cublas:
        wanted.append(_CUBLAS[platform.cuda])
    if with_nccl:
        wanted.append(_NCCL[platform.cuda])
    return wanted
