"""Downloads, on a connected machine, all the wheels that nodes with no network need.

Reads which other packages a wheel needs on a given kind of node.

Downloads packages, and all that they depend on, for a node that differs from this machine.

pip's --python-version and --platform choose the right wheels, but pip still evaluates a dependency's condition, such
as `python_version < "3.10"`, for the machine that it runs on. So pip is run with --no-deps, and the dependencies are
followed here.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import email
import itertools
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from .._core.input import BadInput, parse_choice, parse_list, shown
from .._core.problem import SETUP, Problem
from .._core.untyped import Json
from . import markers, packages
from .packages import NodePlatform
from .pip import Pip, PipFailed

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


def parse_targets(python: object, arch: object, cuda: object) -> list[NodePlatform]:
    """Every combination of the values given."""
    cudas = [packages.CUDA_CHOICES[parse_choice(text, "cuda", packages.CUDA_CHOICES)] for text in parse_list(cuda)]
    pythons = [_parse_python(text) for text in parse_list(python)]
    arches = [_ARCHITECTURES[parse_choice(text, "arch", _ARCHITECTURES)] for text in parse_list(arch)]
    for name, values in (("python", pythons), ("arch", arches), ("cuda", cudas)):
        if not values:
            raise BadInput(f"{name} is empty; say what the nodes have.")
    targets = list(dict.fromkeys(itertools.starmap(NodePlatform, itertools.product(cudas, pythons, arches))))
    for target in targets:
        if not packages.has_cupy_wheel(target):
            raise BadInput(
                f"CuPy has no wheel for Python {target.python_version}, so such nodes use another that they have. "
                f"Name that one: {packages.CUPY_PYTHONS_IN_WORDS}."
            )
    return targets


def _contents(folder: Path) -> dict[str, int]:
    return {wheel.name: wheel.stat().st_size for wheel in sorted(folder.glob("*.whl"))}


def _download_for_platform(folder: Path, target: NodePlatform, with_nccl: bool) -> None:
    # Some nodes have no pip of their own.
    wanted = [*packages.requirements(target, with_cublas=True, with_nccl=with_nccl, with_command=True), "pip"]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        pip = Pip(sys.executable, Path(scratch), time.monotonic() + DOWNLOAD_S)
        try:
            download(pip, folder, target, wanted)
        except PipFailed as failure:
            cure = _CURES.get(failure.kind, _NETWORK_CURE)
            raise Problem(SETUP, f"Cannot download the wheels for {target}. {failure} {cure}") from None


def fill(path: str, targets: list[NodePlatform], with_nccl: bool = True) -> Json:
    """Add to the folder what it lacks. Nothing is removed, so one folder can serve a mixed fleet."""
    folder = Path(path).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        before = _contents(folder)
        for target in targets:
            _download_for_platform(folder, target, with_nccl)
        after = _contents(folder)
    except OSError as error:
        raise Problem(SETUP, f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return {"changed": after != before, "path": str(folder), "wheels": list(after), "size_bytes": sum(after.values())}


_REQUIREMENT = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?(.*)", re.DOTALL)


class Requirement(NamedTuple):
    """`cupy[ctk]>=14` has the name cupy, the extra ctk and the versions >=14."""

    name: str
    versions: str
    extras: tuple[str, ...] = ()


class Wheel(NamedTuple):
    name: str
    version: str
    needs: list[Requirement]


def parse_requirement(text: str) -> Requirement:
    match = _REQUIREMENT.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a requirement")
    extras = tuple(re.findall(r"[\w.-]+", match[2] or ""))
    return Requirement(markers.normalized(match[1]), re.sub(r"[\s()]", "", match[3]), extras)


def read_wheel(path: Path, target: NodePlatform, requirements: Iterable[Requirement]) -> Wheel:
    """The wheel's needs on the target, including those of any extras that `requirements` ask of it."""
    name, version = path.name.split("-")[:2]
    name = markers.normalized(name)
    extras = ["", *(extra for requirement in requirements if requirement.name == name for extra in requirement.extras)]
    with zipfile.ZipFile(path) as archive:
        (member,) = (member for member in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", member))
        metadata = email.message_from_bytes(archive.read(member))
    needs = []
    for line in metadata.get_all("Requires-Dist", []):
        requirement, _, marker = line.partition(";")
        if not marker.strip() or any(markers.holds(marker, target, extra) for extra in extras):
            needs.append(parse_requirement(requirement))
    return Wheel(name, version, needs)


_GLIBC_MINOR = 28  # RHEL 8 has glibc 2.28, the oldest that CuPy and NumPy still build for.


def download(pip: Pip, folder: Path, target: NodePlatform, wanted: list[str]) -> None:
    _Download(pip, folder, target).add([parse_requirement(text) for text in wanted], [])


def _wheel_options(target: NodePlatform) -> list[str]:
    # pip does not take manylinux_2_28 to include the older tags, so each is listed.
    tags = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)), "manylinux2014"]
    platforms = [f"--platform={tag}_{target.arch}" for tag in tags]
    return [f"--python-version={target.python_version}", "--implementation=cp", *platforms]


@dataclass
class _Download:
    pip: Pip
    folder: Path
    target: NodePlatform

    def add(self, wanted: list[Requirement], met: list[Requirement]) -> list[Requirement]:
        """Download `wanted` and its dependencies, in versions that also suit `met`. Return all that is now met."""
        new = [requirement for requirement in wanted if requirement not in met]
        if not new:
            return met
        met, names = [*met, *new], {requirement.name for requirement in new}
        wheels = self._fetch([requirement for requirement in met if requirement.name in names])
        # Pinned packages go first: in a conflict the later package steps back, and a pinned one cannot.
        pinned = {requirement.name for requirement in met if "==" in requirement.versions}
        for wheel in sorted(wheels, key=lambda wheel: (wheel.name not in pinned, wheel.name)):
            met = self._add_needs(wheel, met)
        return met

    def _add_needs(self, wheel: Wheel, met: list[Requirement]) -> list[Requirement]:
        """If the wheel's needs cannot be met, step back to an older release of it, as pip would."""
        try:
            return self.add(wheel.needs, met)
        except PipFailed as failure:
            if failure.kind != "no_wheel":
                raise
            try:
                return self.add([Requirement(wheel.name, f"<{wheel.version}")], met)
            except PipFailed as second:
                # The first failure is the one that names the missing dependency.
                raise (failure if second.kind == "no_wheel" else second) from None

    def _fetch(self, requirements: list[Requirement]) -> list[Wheel]:
        """Put one wheel for each package in the folder, unless it is there already, and describe those wheels."""
        specifiers = [requirement.name + requirement.versions for requirement in requirements]
        command = ["download", "--no-deps", *_wheel_options(self.target), *specifiers]
        self.pip.run(*command, f"--dest={self.folder}")
        # The folder also holds other targets' wheels. To learn which are this one's, pip copies them to an empty one.
        with tempfile.TemporaryDirectory(dir=self.pip.scratch) as chosen:
            replace(self.pip, wheelhouse=str(self.folder)).run(*command, f"--dest={chosen}")
            return [self._read(path, requirements) for path in Path(chosen).glob("*.whl")]

    def _read(self, path: Path, requirements: list[Requirement]) -> Wheel:
        try:
            return read_wheel(path, self.target, requirements)
        except (ValueError, zipfile.BadZipFile) as error:
            raise PipFailed("no_wheel", f"Cannot tell what {path.name} depends on: {error}.") from None
