"""Downloads, on a connected machine, all the wheels that nodes with no network need."""

from __future__ import annotations

import itertools
import re
import sys
import tempfile
import time
from pathlib import Path

from .._core.input import BadInput, parse_choice, parse_list, shown
from .._core.problem import SETUP, Problem
from .._core.untyped import Json
from . import packages
from .download import download
from .installer import Pip, PipFailed
from .packages import Target

DOWNLOAD_S = 3600.0  # For each target.
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_CURES = {
    "space": "Free 2 GB there for each CUDA version, or choose another folder.",
    "access": "Choose a folder that this user can write to.",
    "no_wheel": "Check the Python version, and that this machine's package index has these wheels.",
}
_NETWORK_CURE = "Check this machine's way to its package index (pip.conf, PIP_INDEX_URL, https_proxy)."


def _parse_python(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?:python)?3\.([0-9]{1,2})(?:\.[0-9]+)?", text.lower())
    minor = int(match[1]) if match else 0
    if minor == 1:  # YAML reads 3.10 as the number 3.1.
        minor = 10
    if minor < 9:
        raise BadInput(f"python is {shown(text)}; give the nodes' Python version, 3.9 or later, such as 3.12.")
    return 3, minor


def parse_targets(python: object, arch: object, cuda: object) -> list[Target]:
    """Every combination of the values given."""
    cudas = [packages.CUDA_CHOICES[parse_choice(text, "cuda", packages.CUDA_CHOICES)] for text in parse_list(cuda)]
    pythons = [_parse_python(text) for text in parse_list(python)]
    arches = [_ARCHITECTURES[parse_choice(text, "arch", _ARCHITECTURES)] for text in parse_list(arch)]
    for name, values in (("python", pythons), ("arch", arches), ("cuda", cudas)):
        if not values:
            raise BadInput(f"{name} is empty; say what the nodes have.")
    targets = list(dict.fromkeys(itertools.starmap(Target, itertools.product(cudas, pythons, arches))))
    for target in targets:
        if not packages.has_cupy_wheel(target):
            raise BadInput(
                f"CuPy has no wheel for Python {target.python_version}, so such nodes use another that they have. "
                f"Name that one: {packages.CUPY_PYTHONS_IN_WORDS}."
            )
    return targets


def _contents(folder: Path) -> dict[str, int]:
    return {wheel.name: wheel.stat().st_size for wheel in sorted(folder.glob("*.whl"))}


def _download(folder: Path, target: Target, with_nccl: bool) -> None:
    # Some nodes have no pip of their own.
    wanted = [*packages.requirements(target, with_cublas=True, with_nccl=with_nccl, with_command=True), "pip"]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        pip = Pip(sys.executable, Path(scratch), time.monotonic() + DOWNLOAD_S)
        try:
            download(pip, folder, target, wanted)
        except PipFailed as failure:
            cure = _CURES.get(failure.kind, _NETWORK_CURE)
            raise Problem(SETUP, f"Cannot download the wheels for {target}. {failure} {cure}") from None


def fill(path: str, targets: list[Target], with_nccl: bool = True) -> Json:
    """Add to the folder what it lacks. Nothing is removed, so one folder can serve a mixed fleet."""
    folder = Path(path).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        before = _contents(folder)
        for target in targets:
            _download(folder, target, with_nccl)
        after = _contents(folder)
    except OSError as error:
        raise Problem(SETUP, f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return {"changed": after != before, "path": str(folder), "wheels": list(after), "size_bytes": sum(after.values())}
