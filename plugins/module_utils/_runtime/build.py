"""Builds the workers' environment on a node, unless it is there already.

The environment is a Python venv with CuPy and the other GPU libraries. locate.py shows its files, and finds it later.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import sys
import time
import uuid
import venv
from collections.abc import Iterator
from pathlib import Path
from platform import libc_ver
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._core.commands import run_command
from .._core.input import BadInput, parse_choice
from .._core.problem import SETUP, Problem
from .._core.trust import first_untrusted_path
from .._core.untyped import Json
from .._hardware.pci.sysfs import has_only_amd_gpus, nvidia_gpus
from . import cuda_version, lease, locate, packages
from .packages import NodePlatform
from .pip import Pip, PipFailed

BUILD_S = 1800.0  # The time limit for one build, including any wait for another node that builds the same venv.
# Set-up may build twice, the second time to add NCCL. The 120 s are for ending child processes and cleaning up.
MAX_SETUP_S = cuda_version.NVML_TIMEOUT_S + 2 * BUILD_S + 120.0

_CREATE_VENV_S = 120.0
_USUAL_PYTHON_FOLDERS = ("/usr/bin", "/usr/local/bin")
_NO_SPACE = "Free 3 GB there, or set gpu_runtime_path to a folder on another disk."
_NO_ACCESS = "Set gpu_runtime_path to a folder that this user can write to, on a disk that allows running programs."


class _BuildOptions(NamedTuple):
    path: str | None
    wheelhouse: str | None
    cuda: str
    with_cublas: bool
    with_command: bool
    host_root: str
    check_mode: bool


class _Environment(NamedTuple):
    """The Python venv that this node should have for its workers."""

    folder: Path
    base_python: str  # The interpreter that the venv is made from.
    platform: NodePlatform
    requirements: list[str]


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
    """Build this node's environment if needed, and return `changed`, `python`, `cuda`, `path` and `packages`.

    Check mode builds nothing: `packages` lists what would be installed, and `python` is None if nothing is built yet.
    Raises Problem.
    """
    options = _BuildOptions(path, wheelhouse, cuda, with_cublas, with_command, host_root, check_mode)
    if nccl == "yes":
        return _ensure_or_explain(options, with_nccl=True)
    without_nccl = _ensure_or_explain(options, with_nccl=False)
    if nccl == "if_possible" or (nccl == "auto" and len(nvidia_gpus(host_root)) != 1):
        # A wheelhouse or a mirror that lacks NCCL must not stop the other probes. The NCCL probe reports the lack.
        with contextlib.suppress(Problem):
            with_nccl = _ensure_or_explain(options, with_nccl=True)
            return with_nccl | {"changed": without_nccl["changed"] or with_nccl["changed"]}
    return without_nccl


def _ensure_or_explain(options: _BuildOptions, with_nccl: bool) -> Json:
    """Call _ensure, and turn its errors into a Problem that says what to do."""
    base = options.path or "the home directory"
    try:
        base = locate.base_folder(options.path)
        with _strict_umask_for_root():
            return _ensure(options, with_nccl)
    except OSError as error:
        advice = _NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else _NO_ACCESS
        raise Problem(SETUP, f"Cannot build the environment in {base}: {error.strerror or error}. {advice}") from None
    except ValueError as error:  # A bad option, or a path that venv or the kernel rejects.
        advice = "" if isinstance(error, BadInput) else " Choose another gpu_runtime_path."
        raise Problem(SETUP, f"{str(error).rstrip('.')}.{advice}") from None


def _ensure(options: _BuildOptions, with_nccl: bool) -> Json:
    base = Path(locate.base_folder(options.path))
    _refuse_if_untrusted(base, may_be_absent=True)
    node_file = _decide_cuda(options.cuda, options.host_root, locate.read_node_file(options.path))
    base_python, platform = choose_python(node_file["cuda"], options.wheelhouse)
    folder = base / _folder_name(base_python, platform)
    node_file.update(folder=str(folder), arch=platform.arch)
    requirements = packages.requirements(
        platform,
        with_cublas=options.with_cublas,
        with_nccl=with_nccl,
        with_command=options.with_command,
        with_nvml=not has_only_amd_gpus(options.host_root),
    )
    environment = _Environment(folder, base_python, platform, requirements)

    python_before = locate.find_python(options.path)
    needs_build = not _is_built(environment)
    if needs_build:
        wheelhouse = _existing_wheelhouse(options.wheelhouse) if options.wheelhouse else None
        if not options.check_mode:
            _build_under_lease(environment, wheelhouse)
    if not options.check_mode:
        _write_node_file(node_file, {str(base), locate.base_folder(None)})

    manifest = locate.read_manifest(str(folder))
    python = locate.interpreter(str(folder)) if manifest else None
    python_after = python if options.check_mode else locate.find_python(options.path)
    is_only_planned = needs_build and options.check_mode
    return {
        "changed": needs_build or python_before != python_after,
        "python": python,
        "cuda": platform.cuda,
        "path": str(folder),
        "packages": _installed_versions(manifest) if manifest and not is_only_planned else requirements,
    }


def _decide_cuda(setting: str, host_root: str, old_node_file: Json) -> Json:
    """Choose the CUDA version, and return it under the key `cuda`.

    If `setting` is "auto", the key `survey` has what the driver reported, for the next set-up to reuse.
    """
    choice = parse_choice(setting, "gpu_runtime_cuda", ["auto", *packages.CUDA_CHOICES])
    if has_only_amd_gpus(host_root):  # An inventory of both vendors may state one version for all its nodes.
        return {"cuda": None}
    if choice != "auto":
        return {"cuda": packages.CUDA_CHOICES[choice]}
    survey = cuda_version.survey_driver(host_root, old_node_file.get("survey"))
    if not survey["version"] and survey["hardware"]["devices"]:
        # There are GPUs but no driver. Keep the venv that was used before, so that the health probe can still run and
        # report the missing driver.
        return {"cuda": old_node_file.get("cuda"), "survey": survey}
    return {"cuda": cuda_version.choose_cuda(survey["version"], survey["capabilities"]), "survey": survey}


def _pythons_for_cupy(running: NodePlatform) -> Iterator[tuple[str, NodePlatform]]:
    """Yield the path and platform of each installed Python that CuPy has wheels for, newest first."""
    for version in reversed(packages.CUPY_PYTHONS):
        platform = running._replace(python=version)
        for folder in filter(os.path.isabs, (*_USUAL_PYTHON_FOLDERS, *os.get_exec_path())):
            path = os.path.join(folder, f"python{platform.python_version}")
            if os.access(path, os.X_OK) and not first_untrusted_path(path):
                yield os.path.realpath(path), platform


def choose_python(cuda: int | None, wheelhouse: str | None) -> tuple[str, NodePlatform]:
    """Choose the interpreter to build on: the running Python, unless CuPy has no wheel for that version."""
    running = packages.this_node(cuda)
    if not packages.lacks_cupy_wheel(running):
        return os.path.realpath(sys.executable), running

    def preference(candidate: tuple[str, NodePlatform]) -> tuple[bool, bool]:
        _path, platform = candidate
        cupy_wheels = "cupy*-cp{}{}-*.whl".format(*platform.python)
        is_in_wheelhouse = bool(wheelhouse and any(Path(os.path.expanduser(wheelhouse)).glob(cupy_wheels)))
        return is_in_wheelhouse, packages.has_cupti_wheel(platform)

    if best := max(_pythons_for_cupy(running), key=preference, default=None):
        return best
    raise Problem(
        SETUP,
        f"CuPy has no wheel for Python {running.python_version}, and no {packages.CUPY_PYTHONS_IN_WORDS} was found on "
        "the PATH. Install one beside it, or name one in ansible_python_interpreter.",
    )


def _folder_name(base_python: str, platform: NodePlatform) -> str:
    """Return a name for the venv, with a hash of its Python, C library and packages.

    Nodes on shared storage thus share a venv only if all of these are the same.
    """
    inputs = [base_python, libc_ver(), packages.requirements(platform, with_cublas=True)]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:8]
    return f"cuda{platform.cuda or '-none'}-python{platform.python_version}-{platform.arch}-{digest}"


def _is_built(environment: _Environment) -> bool:
    """Return whether the environment is complete, and has all of its requirements."""
    # NFS caches "no such file" until the folder is listed. A stale answer would make us wipe another node's new build.
    for folder in (environment.folder.parent, environment.folder):
        with contextlib.suppress(OSError):
            os.listdir(folder)
    manifest = locate.read_manifest(str(environment.folder))
    return manifest is not None and all(wanted in manifest["requirements"] for wanted in environment.requirements)


def _installed_versions(manifest: Json) -> list[str]:
    """Return each installed package as name==version."""
    parts = (name.removesuffix(".dist-info").rpartition("-") for name in manifest["distributions"])
    return sorted(f"{name.lower().replace('_', '-')}=={version}" for name, _dash, version in parts)


@contextlib.contextmanager
def _strict_umask_for_root() -> Iterator[None]:
    """As root, create files that other users cannot write to. Root would later refuse to run such files otherwise."""
    mask = os.umask(0o022)
    os.umask(mask | 0o022 if os.geteuid() == 0 else mask)
    try:
        yield
    finally:
        os.umask(mask)


def _refuse_if_untrusted(folder: Path, *, may_be_absent: bool = False) -> None:
    if untrusted := first_untrusted_path(str(folder), may_be_absent=may_be_absent):
        raise Problem(
            SETUP,
            f"Root will not run code from {folder}, because another user owns or can write to {untrusted}. "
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


def _make_trusted_folder(folder: Path) -> None:
    _refuse_if_untrusted(folder, may_be_absent=True)
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_if_untrusted(folder)


def _build_under_lease(environment: _Environment, wheelhouse: str | None) -> None:
    """Build the environment, or wait for another node on the same storage that is already building it."""
    deadline = time.monotonic() + BUILD_S
    base = environment.folder.parent
    _make_trusted_folder(base)
    if os.statvfs(base).f_flag & os.ST_NOEXEC:
        raise Problem(SETUP, f"{base} is mounted noexec, so no library can be loaded from it. {_NO_ACCESS}")
    leases = base / "turns" / environment.folder.name
    _make_trusted_folder(leases)
    lease.build_once(
        leases, lambda: _is_built(environment), lambda: _build(environment, wheelhouse, deadline), deadline
    )


class _VenvBuilder(venv.EnvBuilder):
    def ensure_directories(self, env_dir: Any) -> SimpleNamespace:
        """Use the interpreter's real path. A symlink to it may be missing on other nodes, or belong to a user."""
        context = super().ensure_directories(env_dir)
        context.executable = os.path.realpath(context.executable)
        context.python_dir = os.path.dirname(context.executable)
        return context


def _create_venv(folder: Path, base_python: str) -> None:
    if base_python == os.path.realpath(sys.executable):
        _VenvBuilder(clear=True, symlinks=True).create(folder)
        return
    command = [base_python, "-I", "-m", "venv", "--clear", "--without-pip", str(folder)]
    result = run_command(command, _CREATE_VENV_S, separate_stderr=True)
    if result.start_error:
        raise result.start_error
    if result.exit_code != 0:
        complaint = " ".join(result.stderr.split())[-300:].rstrip(".") or "no answer"
        raise Problem(SETUP, f"{base_python} cannot make an environment: {complaint}. Repair or remove it.")


def _build(environment: _Environment, wheelhouse: str | None, deadline: float) -> None:
    """Install the missing requirements.

    A complete environment is only added to, because a run may be using it. An incomplete one is made afresh.
    """
    folder = environment.folder
    _make_trusted_folder(folder)
    manifest = locate.read_manifest(str(folder))
    present = manifest["requirements"] if manifest else []
    missing = [requirement for requirement in environment.requirements if requirement not in present]
    scratch = folder / "scratch"
    pip_options = ["--no-user", "--compile", "--no-warn-script-location"]
    try:
        if manifest:
            # Overwrite, because an interrupted attempt may have left part of a package that pip takes as installed.
            pip_options += ["--ignore-installed", "--no-deps"]
        else:
            (folder / locate.MANIFEST).unlink(missing_ok=True)
            _create_venv(folder, environment.base_python)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        pip = Pip(locate.interpreter(str(folder)), scratch, deadline, wheelhouse)
        pip.run("install", *pip_options, *missing)
        pip.flush()  # A load test may soon crash the node, so the files must be on disk before the manifest is.
        _write_manifest(folder, [*present, *missing])
    except PipFailed as failure:
        advice = _advice(failure.kind, environment.platform, wheelhouse)
        raise Problem(
            SETUP, f"Cannot install the libraries for {environment.platform} in {folder.parent}. {failure} {advice}"
        ) from None
    finally:
        # Remove the scratch folder, or the whole environment if it was never completed.
        shutil.rmtree(scratch if (folder / locate.MANIFEST).exists() else folder, ignore_errors=True)


def _package_names(requirements: list[str]) -> set[str]:
    """Return the names alone: "msgspec" for "msgspec>=0.18". They need no normalizing, as packages.py has done it."""
    return {re.split("[<>=]", requirement)[0] for requirement in requirements}


def _write_manifest(folder: Path, requirements: list[str]) -> None:
    """Mark the environment as complete, after checking that pip really put every requirement in it."""
    site = next(folder.glob("lib/python*/site-packages"))
    distributions = sorted(record.parent.name for record in site.glob("*.dist-info/RECORD"))
    manifest = {"requirements": requirements, "site": str(site.relative_to(folder)), "distributions": distributions}
    if absent := _package_names(requirements) - _package_names(_installed_versions(manifest)):
        raise Problem(
            SETUP,
            f"pip did not put {', '.join(sorted(absent))} in {folder}. "
            "Remove any target, prefix or root from the node's pip settings.",
        )
    _write_atomically(folder / locate.MANIFEST, json.dumps(manifest))


def _advice(failure_kind: str, platform: NodePlatform, wheelhouse: str | None) -> str:
    """Return what the user should do about this kind of PipFailed."""
    if failure_kind == "space":
        return _NO_SPACE
    if failure_kind == "access":
        return _NO_ACCESS
    playbook = (
        f"the playbook fleetcheck.gpu.wheelhouse with gpu_wheelhouse_python={platform.python_version} "
        f"gpu_wheelhouse_arch={platform.arch} gpu_wheelhouse_cuda={platform.cuda or 'none'}"
    )
    if wheelhouse and failure_kind == "slow":
        return "Set gpu_runtime_path to a folder on a faster disk."
    if wheelhouse:
        return f"Fill {wheelhouse} by running {playbook}."
    go_offline = f"set gpu_runtime_wheelhouse to a folder made by {playbook}."
    if failure_kind == "no_wheel":
        return (
            "Check that the node's package index has these wheels, or choose a Python that they exist for with "
            f"ansible_python_interpreter, or {go_offline}"
        )
    return f"Check the node's way to its package index (pip.conf, PIP_INDEX_URL, https_proxy), or {go_offline}"


def _write_node_file(content: Json, bases: set[str]) -> None:
    """Record which environment is this node's, for find_python. Errors are ignored: a base folder may be read-only."""
    text = json.dumps(content)
    for base in bases:
        path = Path(locate.node_file_path(base))
        with contextlib.suppress(OSError, Problem):
            _make_trusted_folder(path.parent)
            if first_untrusted_path(str(path)) or not path.exists() or path.read_bytes() != text.encode():
                _write_atomically(path, text)


def _write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
