"""Finds a pip on this machine, runs it with a deadline, and turns its failures into short messages."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._core import processes
from .._core.problem import CANCELLED, SETUP, Problem
from .._worker import bootstrap

_OLDEST_PIP = (20, 3)  # The first that can install manylinux_2_x wheels. RHEL 8 ships an older one.
_POLL_S = 0.1
_KILL_WAIT_S = 5.0
_OUTPUT_KEPT = 500
_ALWAYS = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]
# pip runs without these variables, because they make it install elsewhere or skip packages that we need.
_MISLEADING = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_NO_DEPS")


class PipFailed(Exception):
    """The message can be shown to the user. `kind` is space, access, network, no_wheel, slow or other."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


_SYMPTOMS = {
    "space": "No space left|quota exceeded",
    "access": "Read-only file system|Permission denied",
    "connection": "Retrying|ConnectionError|ProxyError|SSLError|timed out|HTTP error|Connection broken",
    "no_wheel": "No matching distribution|ResolutionImpossible|requires a different Python",
}


def explain(output: str) -> PipFailed:
    """Classify pip's error output and shorten it. Credentials are removed from URLs."""
    kind = next((kind for kind, symptom in _SYMPTOMS.items() if re.search(symptom, output)), "other")
    text = re.sub(r"://\S*@", "://", output)
    text = re.sub(r"\?\S*=\S*| \(from versions: [^)]*\)| ?<\S+ object at \w+>", "", text)
    lines = [line for line in text.splitlines() if line.strip()]
    retries = [line.partition("broken by")[2] or line for line in lines if "Retrying" in line]
    errors = [line for line in lines if line.startswith("ERROR") and not re.search("Ignored the|Exception:$", line)]
    words = " ".join(" ".join([*retries[-1:], *(errors[-2:] or lines[-2:])]).split())
    if len(words) > _OUTPUT_KEPT:
        words = words[: _OUTPUT_KEPT // 2] + " ... " + words[-_OUTPUT_KEPT // 2 :]
    return PipFailed(kind, f"pip said: {words.rstrip('.')}." if words else "pip ended without a word.")


def _version(text: str) -> tuple[int, int]:
    match = re.search(r"([0-9]+)\.([0-9]+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _pip_wheel(folder: str | Path | None) -> Path | None:
    """The oldest pip in the folder. A wheelhouse may serve several Pythons, and a newer pip may not run on ours."""
    wheels = Path(folder).glob("pip-*py3-none-any.whl") if folder else ()
    return min(wheels, key=lambda wheel: _version(wheel.name), default=None)


def _installed_pip() -> Path | None:
    """The site-packages folder that holds this Python's pip, if it has one."""
    spec = importlib.util.find_spec("pip")
    return Path(spec.origin).parent.parent if spec and spec.origin and os.path.isfile(spec.origin) else None


@dataclass
class Pip:
    """Runs pip with `python`, which need not have pip itself. `scratch` is an empty folder; the caller removes it."""

    python: str
    scratch: Path
    deadline: float
    wheelhouse: str | None = None
    _code: Path | None = None

    def run(self, *arguments: str) -> None:
        self._code = self._code or self._find()
        self._run(self._code, *arguments)

    def flush(self) -> None:
        """Write what was installed to disk. A child process does it, so that the deadline applies."""
        self._call(sync_environment)

    def _find(self) -> Path:
        """A folder or wheel in `scratch` that provides a recent enough pip when it is put on PYTHONPATH."""
        if site := _installed_pip() or self._ensurepip():
            # Link to pip alone. If it could see the rest of site-packages, it would count those packages as installed.
            lent = self.scratch / "lent"
            lent.mkdir()
            (lent / "pip").symlink_to(site / "pip")
            import importlib.metadata  # Only now, as it would take a fortieth of the passive level's time.

            installed = importlib.metadata.distributions(name="pip", path=[str(site)])
            if any(_version(pip.version) >= _OLDEST_PIP for pip in installed):
                return lent
            self._run(lent, "download", "--dest", str(self.scratch), "pip")
        if wheel := _pip_wheel(self.scratch) or _pip_wheel(self.wheelhouse):
            lent = self.scratch / "lent.whl"
            lent.symlink_to(wheel)
            return lent
        raise Problem(
            SETUP,
            f"{sys.executable} has neither pip nor ensurepip. Install the distribution's python3-pip or python3-venv, "
            "or set gpu_runtime_wheelhouse to a folder made by the playbook fleetcheck.gpu.wheelhouse.",
        )

    def _ensurepip(self) -> Path | None:
        """The site-packages of a throwaway environment with pip. None without ensurepip, which Debian leaves out."""
        folder = self.scratch / "with-pip"
        try:
            self._call(run_module, str(os.getpid()), "venv", str(folder))
        except PipFailed as failure:
            if failure.kind != "other":
                raise
            return None
        return next(folder.glob("lib/python*/site-packages"))

    def _environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
        if self.wheelhouse:  # Ignore the node's pip settings, because a find-links there could use the network.
            environment = {name: value for name, value in environment.items() if not name.startswith("PIP_")}
            environment["PIP_CONFIG_FILE"] = os.devnull
        return {**environment, "TMPDIR": str(self.scratch)}  # /tmp is often too small for these wheels.

    def _run(self, code: Path, *arguments: str) -> None:
        source = ["--no-index", "--find-links", self.wheelhouse] if self.wheelhouse else []
        # PYTHONPATH is relative to `scratch`, because the full path may hold a colon, which would split it.
        self._call(run_module, str(os.getpid()), "pip", *arguments, *_ALWAYS, *source, PYTHONPATH=code.name)

    def _call(self, function: Callable[..., None], *arguments: str, **variables: str) -> None:
        """Run one of this file's functions in a child process, with these extra environment variables."""
        process = subprocess.Popen(
            bootstrap.command(self.python, function, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**self._environment(), **variables},
            cwd=self.scratch,
            start_new_session=True,
        )
        try:
            output = self._wait(process)
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.communicate(timeout=_KILL_WAIT_S)
        if process.returncode < 0:
            raise PipFailed("other", f"pip died of signal {-process.returncode}, perhaps for lack of memory.")
        if process.returncode:
            raise explain(output.decode(errors="replace"))

    def _wait(self, process: subprocess.Popen[bytes]) -> bytes:
        while True:
            if reason := processes.stop_reason():
                raise Problem(CANCELLED, reason)
            if time.monotonic() >= self.deadline:
                raise PipFailed("slow", "pip did not finish in time.")
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_POLL_S)[1]


def run_module(parent: str, *arguments: str) -> None:
    """In the child: become `python -m ...`, and have the kernel kill this process if the parent dies."""
    if sys.platform == "linux":  # A wheelhouse can be built on other systems too.
        processes.die_with_parent()
    if os.getppid() == int(parent):  # Otherwise the parent has died already.
        os.execv(sys.executable, [sys.executable, "-m", *arguments])


def sync_environment() -> None:
    """In the child: flush the file system that holds this Python's environment."""
    ctypes.CDLL(None).syncfs(os.open(sys.prefix, os.O_RDONLY))
