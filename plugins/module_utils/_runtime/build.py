"""Builds the workers' environment on a node, unless it is there already.

Which of the node's Pythons the workers' environment is built on.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import time
import uuid
import venv
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .._core.input import BadInput, parse_choice
from .._core.problem import SETUP, Problem
from .._core.trust import first_untrusted_path
from .._core.untyped import Json
from .._hardware.pci.sysfs import nvidia_gpus
from . import cuda_version as driver
from . import lease, locate, packages
from .packages import NodePlatform
from .pip import Pip, PipFailed
from .wheelhouse import parse_requirement

_USUAL_FOLDERS = ("/usr/bin", "/usr/local/bin")


def _installed(own: NodePlatform) -> Iterator[tuple[str, NodePlatform]]:
    """The Pythons that CuPy has wheels for, newest first."""
    for version in reversed(packages.CUPY_PYTHONS):
        target = own._replace(python=version)
        for folder in filter(os.path.isabs, (*_USUAL_FOLDERS, *os.get_exec_path())):
            path = os.path.join(folder, f"python{target.python_version}")
            if os.access(path, os.X_OK) and not first_untrusted_path(path):
                yield os.path.realpath(path), target


def choose_python(cuda: int | None, wheelhouse: str | None) -> tuple[str, NodePlatform]:
    """The running one, unless CuPy has no wheel for it."""
    own = packages.this_node(cuda)
    if packages.has_cupy_wheel(own):
        return os.path.realpath(sys.executable), own

    def merit(candidate: tuple[str, NodePlatform]) -> tuple[bool, bool]:
        wheels = "cupy*-cp{}{}-*.whl".format(*candidate[1].python)
        return bool(wheelhouse and any(Path(os.path.expanduser(wheelhouse)).glob(wheels))), packages.has_cupti_wheel(
            candidate[1]
        )

    if best := max(_installed(own), key=merit, default=None):
        return best
    raise Problem(
        SETUP,
        f"CuPy has no wheel for Python {own.python_version}, and no {packages.CUPY_PYTHONS_IN_WORDS} was found on the "
        "PATH. Install one beside it, or name one in ansible_python_interpreter.",
    )


BUILD_S = 1800.0  # Includes time spent waiting for another node that builds the same environment.
# NCCL may be added by a second build. The 120 s are for ending child processes and cleaning up.
MAX_SETUP_S = driver.NVML_TIMEOUT_S + 2 * BUILD_S + 120.0

_CREATE_S = 120.0
_NO_SPACE = "Free 3 GB there, or set gpu_runtime_path to a folder on another disk."
_NO_ACCESS = "Set gpu_runtime_path to a folder that this user can write to, on a disk that allows running programs."


def ensure_environment(
    *,
    path: str | None,
    wheelhouse: str | None,
    cuda: str,
    with_cublas: bool,
    host_root: str,
    check_mode: bool,
    nccl: packages.NcclPolicy = "no",
    with_command: bool = False,
) -> Json:
    """Build this node's environment if needed, and describe it.

    Check mode builds nothing: `packages` lists what would be installed, and `python` is None if nothing is built yet.
    """
    build = functools.partial(
        _ensure_or_explain, path, wheelhouse, cuda, with_cublas, with_command, host_root, check_mode
    )
    if nccl == "yes":
        return build(with_nccl=True)
    built = build(with_nccl=False)
    if nccl == "if_possible" or (nccl == "auto" and len(nvidia_gpus(host_root)) != 1):
        # A wheelhouse or a mirror that lacks NCCL must not stop the other probes. Its own probe says that it is absent.
        with contextlib.suppress(Problem):
            with_nccl = build(with_nccl=True)
            return with_nccl | {"changed": built["changed"] or with_nccl["changed"]}
    return built


def _ensure_or_explain(
    path: str | None,
    wheelhouse: str | None,
    cuda: str,
    with_cublas: bool,
    with_command: bool,
    host_root: str,
    check_mode: bool,
    with_nccl: bool,
) -> Json:
    base = path or "the home directory"
    try:
        base = locate.base_folder(path)
        with _closed_to_others():
            return _ensure(path, wheelhouse, cuda, with_cublas, with_nccl, with_command, host_root, check_mode)
    except OSError as error:
        cure = _NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else _NO_ACCESS
        raise Problem(SETUP, f"Cannot build the environment in {base}: {error.strerror or error}. {cure}") from None
    except ValueError as error:  # A bad option, or a path that venv or the kernel rejects.
        cure = "" if isinstance(error, BadInput) else " Choose another gpu_runtime_path."
        raise Problem(SETUP, f"{str(error).rstrip('.')}.{cure}") from None


def _ensure(
    path: str | None,
    wheelhouse: str | None,
    cuda: str,
    with_cublas: bool,
    with_nccl: bool,
    with_command: bool,
    host_root: str,
    check_mode: bool,
) -> Json:
    base = Path(locate.base_folder(path))
    _refuse_if_exposed(base, may_be_absent=True)
    note = _plan(cuda, host_root, locate.read_note(path))
    base_python, target = choose_python(note["cuda"], wheelhouse)
    folder = base / _name(base_python, target)
    note.update(folder=str(folder), arch=target.arch)
    wanted = packages.requirements(target, with_cublas=with_cublas, with_nccl=with_nccl, with_command=with_command)

    found_before, changed = locate.find_python(path), not _holds(folder, wanted)
    if changed and wheelhouse:
        wheelhouse = _existing_wheelhouse(wheelhouse)
    if changed and not check_mode:
        _build_in_turn(folder, base_python, target, wanted, wheelhouse)
    if not check_mode:
        _leave_note(note, {str(base), locate.base_folder(None)})

    manifest = locate.read_manifest(str(folder))
    python = locate.interpreter(str(folder)) if manifest else None
    return {
        "changed": changed or found_before != (python if check_mode else locate.find_python(path)),
        "python": python,
        "cuda": target.cuda,
        "path": str(folder),
        "packages": _pins(manifest) if manifest and not (changed and check_mode) else wanted,
    }


def _plan(cuda: str, host_root: str, earlier: Json) -> Json:
    choice = parse_choice(cuda, "gpu_runtime_cuda", ["auto", *packages.CUDA_CHOICES])
    if choice != "auto":
        return {"cuda": packages.CUDA_CHOICES[choice]}
    survey = driver.survey(host_root, earlier.get("survey"))
    if not survey["version"] and survey["hardware"]["devices"]:
        # There are GPUs but no driver. Keep the earlier environment, so that the health check can report that.
        return {"cuda": earlier.get("cuda"), "survey": survey}
    return {"cuda": driver.choose_cuda(survey["version"], survey["capabilities"]), "survey": survey}


def _name(base_python: str, target: NodePlatform) -> str:
    """The folder's name covers all that its files depend on, so only nodes that can use it will share it."""
    traits = [base_python, platform.libc_ver(), packages.requirements(target, with_cublas=True)]
    digest = hashlib.sha256(json.dumps(traits).encode()).hexdigest()[:8]
    return f"cuda{target.cuda or '-none'}-python{target.python_version}-{target.arch}-{digest}"


def _holds(folder: Path, wanted: list[str]) -> bool:
    # NFS caches "no such file" until the folder is listed. A stale answer would make us wipe another node's new build.
    for stale in (folder.parent, folder):
        with contextlib.suppress(OSError):
            os.listdir(stale)
    manifest = locate.read_manifest(str(folder))
    return manifest is not None and all(requirement in manifest["requirements"] for requirement in wanted)


def _pins(manifest: Json) -> list[str]:
    parts = (name.removesuffix(".dist-info").rpartition("-") for name in manifest["distributions"])
    return sorted(f"{name.lower().replace('_', '-')}=={version}" for name, _dash, version in parts)


@contextlib.contextmanager
def _closed_to_others() -> Iterator[None]:
    """As root, create files that others cannot write to, because root refuses to run any that they can."""
    mask = os.umask(0o022)
    os.umask(mask | 0o022 if os.geteuid() == 0 else mask)
    try:
        yield
    finally:
        os.umask(mask)


def _refuse_if_exposed(folder: Path, *, may_be_absent: bool = False) -> None:
    if spot := first_untrusted_path(str(folder), may_be_absent=may_be_absent):
        raise Problem(
            SETUP,
            f"Root will not run code from {folder}, because another user owns or can write to {spot}. "
            "Set gpu_runtime_path to a folder that only root controls, such as /opt/fleetcheck-gpu.",
        )


def _existing_wheelhouse(wheelhouse: str) -> str:
    folder = os.path.abspath(os.path.expanduser(wheelhouse))
    if not os.path.isdir(folder):
        raise Problem(
            SETUP,
            f"The wheelhouse {folder} is not a folder on this node. "
            "Make it with the playbook fleetcheck.gpu.wheelhouse, and copy it to the nodes or to storage they share.",
        )
    return folder


def _make_folder(folder: Path) -> None:
    _refuse_if_exposed(folder, may_be_absent=True)
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_if_exposed(folder)


def _build_in_turn(
    folder: Path, base_python: str, target: NodePlatform, wanted: list[str], wheelhouse: str | None
) -> None:
    deadline, turns = time.monotonic() + BUILD_S, folder.parent / "turns" / folder.name
    _make_folder(folder.parent)
    if os.statvfs(folder.parent).f_flag & os.ST_NOEXEC:
        raise Problem(SETUP, f"{folder.parent} is mounted noexec, so no library can be loaded from it. {_NO_ACCESS}")
    _make_folder(turns)
    lease.build_once(
        turns,
        lambda: _holds(folder, wanted),
        lambda: _build(folder, base_python, target, wanted, wheelhouse, deadline),
        deadline,
    )


class _Venv(venv.EnvBuilder):
    def ensure_directories(self, env_dir: Any) -> SimpleNamespace:
        """Use the interpreter's real path. A symlink to it may be missing on other nodes, or belong to a user."""
        context = super().ensure_directories(env_dir)
        context.executable = os.path.realpath(context.executable)
        context.python_dir = os.path.dirname(context.executable)
        return context


def _create(folder: Path, base_python: str) -> None:
    if base_python == os.path.realpath(sys.executable):
        _Venv(clear=True, symlinks=True).create(folder)
        return
    command = [base_python, "-I", "-m", "venv", "--clear", "--without-pip", str(folder)]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CREATE_S, check=True)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = " ".join((error.stderr or b"").decode(errors="replace").split())[-300:].rstrip(".") or "no answer"
        raise Problem(SETUP, f"{base_python} cannot make an environment: {said}. Repair or remove it.") from None


def _build(
    folder: Path, base_python: str, target: NodePlatform, wanted: list[str], wheelhouse: str | None, deadline: float
) -> None:
    """Add to a complete environment, because a run may be using it. Rebuild an incomplete one from nothing."""
    _make_folder(folder)
    manifest = locate.read_manifest(str(folder))
    present = manifest["requirements"] if manifest else []
    missing = [requirement for requirement in wanted if requirement not in present]
    scratch = folder / "scratch"
    try:
        if not manifest:
            (folder / locate.MANIFEST).unlink(missing_ok=True)
            _create(folder, base_python)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        # When adding, overwrite: an interrupted attempt may have left part of a package that pip takes as installed.
        adding = ["--ignore-installed", "--no-deps"] if manifest else []
        pip = Pip(locate.interpreter(str(folder)), scratch, deadline, wheelhouse)
        pip.run("install", "--no-user", "--compile", "--no-warn-script-location", *adding, *missing)
        pip.flush()  # A load test may soon crash the node, so the files must be on disk before the manifest is.
        _declare_complete(folder, [*present, *missing])
    except PipFailed as failure:
        cure = _cure(failure.kind, target, wheelhouse)
        raise Problem(
            SETUP, f"Cannot install the libraries for {target} in {folder.parent}. {failure} {cure}"
        ) from None
    finally:
        # Remove the scratch folder, or the whole environment if it was never completed.
        shutil.rmtree(scratch if (folder / locate.MANIFEST).exists() else folder, ignore_errors=True)


def _declare_complete(folder: Path, requirements: list[str]) -> None:
    site = next(folder.glob("lib/python*/site-packages"))
    distributions = sorted(record.parent.name for record in site.glob("*.dist-info/RECORD"))
    manifest = {"requirements": requirements, "site": str(site.relative_to(folder)), "distributions": distributions}
    absent = {parse_requirement(text).name for text in requirements} - {
        pin.partition("==")[0] for pin in _pins(manifest)
    }
    if absent:
        raise Problem(
            SETUP,
            f"pip did not put {', '.join(sorted(absent))} in {folder}. "
            "Remove any target, prefix or root from the node's pip settings.",
        )
    _write(folder / locate.MANIFEST, json.dumps(manifest))


def _cure(kind: str, target: NodePlatform, wheelhouse: str | None) -> str:
    if kind in ("space", "access"):
        return _NO_SPACE if kind == "space" else _NO_ACCESS
    remake = (
        f"the playbook fleetcheck.gpu.wheelhouse with gpu_wheelhouse_python={target.python_version} "
        f"gpu_wheelhouse_arch={target.arch} gpu_wheelhouse_cuda={target.cuda or 'none'}"
    )
    if wheelhouse:
        slow = "Set gpu_runtime_path to a folder on a faster disk."
        return slow if kind == "slow" else f"Fill {wheelhouse} by running {remake}."
    offline = f"set gpu_runtime_wheelhouse to a folder made by {remake}."
    if kind == "no_wheel":
        return (
            "Check that the node's package index has these wheels, or choose a Python that they exist for with "
            f"ansible_python_interpreter, or {offline}"
        )
    return f"Check the node's way to its package index (pip.conf, PIP_INDEX_URL, https_proxy), or {offline}"


def _leave_note(note: Json, bases: set[str]) -> None:
    """Record which environment is this node's, for find_python. Errors are ignored: a base may be read-only."""
    text = json.dumps(note)
    for base in bases:
        path = Path(locate.note_path(base))
        with contextlib.suppress(OSError, Problem):
            _make_folder(path.parent)
            if first_untrusted_path(str(path)) or not path.exists() or path.read_bytes() != text.encode():
                _write(path, text)


def _write(path: Path, text: str) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
