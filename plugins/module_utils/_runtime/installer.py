"""Runs pip: whichever one the machine has, under a deadline, and with its failures put into words."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

from .._problems import CANCELLED, SETUP, Problem
from .._worker import bootstrap, processes

_OLDEST_PIP = (20, 3)  # The first to know the manylinux_2_x tags. RHEL 8 ships an older one.
_POLL_S = 0.1
_KILL_WAIT_S = 5.0
_OUTPUT_KEPT = 500
_ALWAYS = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]
# These would put packages elsewhere, or make pip take another installation's packages for the environment's.
_MISLEADING = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_NO_DEPS")


class PipFailed(Exception):
    """The message is fit to show. `kind` is space, access, network, no_wheel, slow or other."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


_SYMPTOMS = {
    "space": "No space left|quota exceeded",
    "access": "Read-only file system|Permission denied",
    "network": "Retrying|ConnectionError|ProxyError|SSLError|timed out|HTTP error|Connection broken",
    "no_wheel": "No matching distribution|ResolutionImpossible",
}


def explain(output: str) -> PipFailed:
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
    """The oldest: a wheelhouse may serve several Pythons, and the newest pip does not run on them all."""
    wheels = Path(folder).glob("pip-*py3-none-any.whl") if folder else ()
    return min(wheels, key=lambda wheel: _version(wheel.name), default=None)


def _own_pip(scratch: Path) -> tuple[Path, tuple[int, int]] | None:
    """The pip that this Python has installed, else the one that its ensurepip would install."""
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin and os.path.isfile(spec.origin):
        # Linked on its own: with its neighbours in sight, pip would count them as already installed.
        lent = scratch / "lent"
        lent.mkdir()
        (lent / "pip").symlink_to(Path(spec.origin).parent)
        return lent, _version(Path(spec.origin).read_text(encoding="utf-8").partition("__version__")[2])
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    wheel = _pip_wheel(sysconfig.get_config_var("WHEEL_PKG_DIR")) or _pip_wheel(bundled)
    return (wheel, _version(wheel.name)) if wheel else None


@dataclass
class Pip:
    """pip as run by `python`, which need not have it. `scratch` is an empty folder that the caller removes."""

    python: str
    scratch: Path
    deadline: float
    wheelhouse: str | None = None
    _code: Path | None = None

    def run(self, *arguments: str, markers: dict[str, str] | None = None) -> None:
        """`markers` are the environment markers to resolve for, where they are not this machine's."""
        self._code = self._code or self._find()
        self._run(self._code, arguments, markers or {})

    def _find(self) -> Path:
        found = _own_pip(self.scratch)
        if found and found[1] >= _OLDEST_PIP:
            return found[0]
        if found:
            self._run(found[0], ("download", "--dest", str(self.scratch), "pip"), {})
        if wheel := _pip_wheel(self.scratch) or _pip_wheel(self.wheelhouse):
            return wheel
        raise Problem(
            SETUP,
            f"{sys.executable} has neither pip nor ensurepip. Install the distribution's python3-pip or python3-venv, "
            "or set gpu_runtime_wheelhouse to a folder made by the playbook fleetcheck.gpu.wheelhouse.",
        )

    def _environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
        if self.wheelhouse:  # The node's pip settings could name links that lead off the machine.
            environment = {name: value for name, value in environment.items() if not name.startswith("PIP_")}
            environment["PIP_CONFIG_FILE"] = os.devnull
        return {**environment, "TMPDIR": str(self.scratch)}  # /tmp is often too small for these wheels.

    def _run(self, code: Path, arguments: tuple[str, ...], markers: dict[str, str]) -> None:
        source = ["--no-index", "--find-links", self.wheelhouse] if self.wheelhouse else []
        settings = [str(os.getpid()), str(code), json.dumps(markers)]
        process = subprocess.Popen(
            bootstrap.command(self.python, become_pip, *settings, *arguments, *_ALWAYS, *source),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=self._environment(),
            cwd="/",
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


def become_pip(parent: str, code: str, markers: str, *arguments: str) -> None:
    """The child's side. pip runs in this very process, so that it is pip that dies with the parent."""
    if sys.platform == "linux":  # A wheelhouse can be built on other systems too.
        processes.die_with_parent()
    if os.getppid() != int(parent):
        return
    sys.path.insert(0, code)
    if values := json.loads(markers):
        _resolve_for(values)
    sys.argv = ["pip", *arguments]
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        if end.code:
            raise
    if arguments[0] == "install":
        # A load test may crash the node seconds from now. What is called complete must be on the disk by then.
        ctypes.CDLL(None).syncfs(os.open(sys.prefix, os.O_RDONLY))


def _resolve_for(values: dict[str, str]) -> None:
    """pip's --python-version and --platform choose wheels, but it has no option that changes the markers."""
    markers = importlib.import_module("pip._vendor.packaging.markers")
    own = markers.default_environment()
    vars(markers)["default_environment"] = lambda: {**own, **values}
    if not all(markers.Marker(f'{name} == "{value}"').evaluate() for name, value in values.items()):
        sys.exit("This pip cannot resolve for another machine; use a machine like the nodes, or another pip")
