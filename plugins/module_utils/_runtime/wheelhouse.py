"""Fills a wheelhouse: a folder with all the wheels that nodes with no network need.

This runs on a machine with internet access, usually the controller, and not on the nodes. So it may use `packaging`,
which ansible-core brings.

pip's --python-version and --platform choose the right wheels for another machine. But pip still evaluates a
dependency's marker, such as `python_version < "3.10"`, for the machine that it runs on. So pip is run with --no-deps,
and the dependencies are followed here.
"""

from __future__ import annotations

import email
import itertools
import re
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from .._core.input import BadInput, parse_choice, parse_list, shown
from .._core.problem import SETUP, Problem
from .._core.untyped import Json
from . import packages
from .packages import NodePlatform
from .pip import Pip, PipFailed

DOWNLOAD_S = 3600.0  # The time limit for downloading the wheels of one Python, CPU type and CUDA version.
_GLIBC_MINOR = 28  # RHEL 8 has glibc 2.28, the oldest that CuPy and NumPy still build for.
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_ADVICE = {
    "space": "Free 2 GB there for each CUDA version, or choose another folder.",
    "access": "Choose a folder that this user can write to.",
    "no_wheel": "Check the Python version, and that this machine's package index has these wheels.",
}
_NETWORK_ADVICE = "Check this machine's way to its package index (pip.conf, PIP_INDEX_URL, https_proxy)."


def _parse_python(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?:python)?3\.([0-9]{1,2})(?:\.[0-9]+)?", text.lower())
    minor = int(match[1]) if match else 0
    if minor == 1:  # YAML reads 3.10 as the number 3.1.
        minor = 10
    if minor < 9:
        raise BadInput(f"python is {shown(text)}; give the nodes' Python version, 3.9 or later, such as 3.12.")
    return 3, minor


def parse_platforms(python: object, arch: object, cuda: object) -> list[NodePlatform]:
    """Return every combination of the module's options, each of which may be a list. Raises BadInput."""
    cudas = [packages.CUDA_CHOICES[parse_choice(text, "cuda", packages.CUDA_CHOICES)] for text in parse_list(cuda)]
    pythons = [_parse_python(text) for text in parse_list(python)]
    arches = [_ARCHITECTURES[parse_choice(text, "arch", _ARCHITECTURES)] for text in parse_list(arch)]
    for name, values in (("python", pythons), ("arch", arches), ("cuda", cudas)):
        if not values:
            raise BadInput(f"{name} is empty; say what the nodes have.")
    platforms = [NodePlatform(*combination) for combination in itertools.product(cudas, pythons, arches)]
    for platform in platforms:
        if packages.lacks_cupy_wheel(platform):
            raise BadInput(
                f"CuPy has no wheel for Python {platform.python_version}, so such nodes use another that they have. "
                f"Name that one: {packages.CUPY_PYTHONS_IN_WORDS}."
            )
    return list(dict.fromkeys(platforms))


class Wheel(NamedTuple):
    name: str
    version: Version
    dependencies: list[Requirement]


def _marker_environment(platform: NodePlatform, extra: str) -> dict[str, str]:
    """Return the node's values for the variables in a dependency's condition, such as `python_version < "3.10"`."""
    return {
        "python_version": platform.python_version,
        "python_full_version": f"{platform.python_version}.0",
        "implementation_version": f"{platform.python_version}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": platform.arch,
        "platform_system": "Linux",
        "platform_release": "0",  # The node's kernel is unknown, but this value must parse as a version.
        "platform_version": "",
        "sys_platform": "linux",
        "os_name": "posix",
        "extra": extra,
    }


def read_wheel(path: Path, platform: NodePlatform, requirements: list[Requirement]) -> Wheel:
    """Read what a wheel depends on for this platform, with the extras that any of `requirements` asks of the wheel."""
    name, version, _build, _tags = parse_wheel_filename(path.name)
    extras = {""}.union(*(requirement.extras for requirement in requirements if requirement.name == name))
    environments = [_marker_environment(platform, extra) for extra in extras]
    with zipfile.ZipFile(path) as archive:
        (member,) = (member for member in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", member))
        metadata = email.message_from_bytes(archive.read(member))
    dependencies = []
    for line in metadata.get_all("Requires-Dist", []):
        dependency = Requirement(" ".join(line.split()))
        if dependency.marker is None or any(map(dependency.marker.evaluate, environments)):
            # The condition holds on the node. Remove it, or pip would test it again for this machine.
            dependency.marker = None
            dependency.name = canonicalize_name(dependency.name)
            dependencies.append(dependency)
    return Wheel(name, version, dependencies)


def _pip_platform_options(platform: NodePlatform) -> list[str]:
    # Given --platform=manylinux_2_28, pip does not accept wheels for an older glibc. So every older tag is listed too.
    tags = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)), "manylinux2014"]
    tag_options = [f"--platform={tag}_{platform.arch}" for tag in tags]
    return [f"--python-version={platform.python_version}", "--implementation=cp", *tag_options]


def _is_pinned(requirement: Requirement) -> bool:
    return any(specifier.operator in ("==", "===") for specifier in requirement.specifier)


@dataclass
class _Downloader:
    """Downloads packages for one platform into `folder`, and follows their dependencies."""

    pip: Pip
    folder: Path
    platform: NodePlatform

    def download(self, wanted: list[Requirement], satisfied: list[Requirement]) -> list[Requirement]:
        """Download `wanted` and its dependencies, in versions that also suit the requirements already `satisfied`.

        Return all the requirements that are satisfied afterwards.
        """
        known = set(map(str, satisfied))
        new = [requirement for requirement in wanted if str(requirement) not in known]
        if not new:
            return satisfied
        satisfied = [*satisfied, *new]
        new_names = {requirement.name for requirement in new}
        wheels = self._fetch([requirement for requirement in satisfied if requirement.name in new_names])
        # In a conflict, the package that comes later falls back to an older release. A pinned package cannot fall
        # back, so pinned packages go first.
        pinned = {requirement.name for requirement in satisfied if _is_pinned(requirement)}
        for wheel in sorted(wheels, key=lambda wheel: (wheel.name not in pinned, wheel.name)):
            satisfied = self._download_dependencies(wheel, satisfied)
        return satisfied

    def _download_dependencies(self, wheel: Wheel, satisfied: list[Requirement]) -> list[Requirement]:
        """If the wheel's dependencies cannot be satisfied, try an older release of its package, as pip would."""
        try:
            return self.download(wheel.dependencies, satisfied)
        except PipFailed as failure:
            if failure.kind != "no_wheel":
                raise
            try:
                return self.download([Requirement(f"{wheel.name}<{wheel.version.public}")], satisfied)
            except PipFailed as second_failure:
                if second_failure.kind == "no_wheel":
                    raise failure from None  # The first failure names the missing dependency.
                raise

    def _fetch(self, requirements: list[Requirement]) -> list[Wheel]:
        """Put one wheel for each package in the folder, unless it is there already, and return those wheels."""
        command = ["download", "--no-deps", *_pip_platform_options(self.platform), *map(str, requirements)]
        self.pip.run(*command, f"--dest={self.folder}")
        # The folder also holds wheels for other platforms. To learn which wheels pip has just chosen, have it
        # "download" them again, from that folder to an empty one.
        with tempfile.TemporaryDirectory(dir=self.pip.scratch) as chosen:
            replace(self.pip, wheelhouse=str(self.folder)).run(*command, f"--dest={chosen}")
            return [self._read(path, requirements) for path in Path(chosen).glob("*.whl")]

    def _read(self, path: Path, requirements: list[Requirement]) -> Wheel:
        try:
            return read_wheel(path, self.platform, requirements)
        except (ValueError, zipfile.BadZipFile) as error:
            reason = " ".join(str(error).split())
            raise PipFailed("no_wheel", f"Cannot tell what {path.name} depends on: {reason}.") from None


def _download_for_platform(folder: Path, platform: NodePlatform, with_nccl: bool) -> None:
    wanted = packages.requirements(platform, with_cublas=True, with_nccl=with_nccl, with_command=True)
    wanted.append("pip")  # Some nodes have no pip of their own.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
        pip = Pip(sys.executable, Path(scratch), time.monotonic() + DOWNLOAD_S)
        try:
            _Downloader(pip, folder, platform).download(list(map(Requirement, wanted)), [])
        except PipFailed as failure:
            advice = _ADVICE.get(failure.kind, _NETWORK_ADVICE)
            raise Problem(SETUP, f"Cannot download the wheels for {platform}. {failure} {advice}") from None


def _wheel_sizes(folder: Path) -> dict[str, int]:
    return {wheel.name: wheel.stat().st_size for wheel in sorted(folder.glob("*.whl"))}


def fill(path: str, platforms: list[NodePlatform], with_nccl: bool = True) -> Json:
    """Add the wheels that the folder lacks, and return the result of the module gpu_wheelhouse.

    Nothing is removed, so one folder can serve a mixed fleet.
    """
    folder = Path(path).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        before = _wheel_sizes(folder)
        for platform in platforms:
            _download_for_platform(folder, platform, with_nccl)
        after = _wheel_sizes(folder)
    except OSError as error:
        raise Problem(SETUP, f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return {"changed": after != before, "path": str(folder), "wheels": list(after), "size_bytes": sum(after.values())}
