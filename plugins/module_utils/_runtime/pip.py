"""Finds a pip on this machine, runs it with a deadline, and turns its failures into short messages."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from .._core.commands import run_command
from .._core.problem import SETUP, Problem
from .._core.units import MIB
from .._worker import bootstrap

_OLDEST_PIP = (20, 3)  # The first pip that can install manylinux_2_x wheels. RHEL 8 ships an older pip.
_LONGEST_MESSAGE = 500
_OPTIONS = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]
# pip runs without these variables, because they make it install elsewhere or skip packages that we need.
_UNSET_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_NO_DEPS")
# Each kind of failure, with a pattern of what pip prints for it.
_FAILURE_PATTERNS = {
    "space": "No space left|quota exceeded",
    "access": "Read-only file system|Permission denied",
    "connection": "Retrying|ConnectionError|ProxyError|SSLError|timed out|HTTP error|Connection broken",
    "no_wheel": "No matching distribution|ResolutionImpossible|requires a different Python",
}


class PipFailed(Exception):
    """pip failed. The message can be shown to the user. `kind` is "slow", "other" or a key of _FAILURE_PATTERNS."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def failure_from_output(output: str) -> PipFailed:
    """Classify pip's error output and shorten it. Credentials are removed from URLs."""
    kind = next((kind for kind, pattern in _FAILURE_PATTERNS.items() if re.search(pattern, output)), "other")
    text = re.sub(r"://\S*@", "://", output)
    text = re.sub(r"\?\S*=\S*| \(from versions: [^)]*\)| ?<\S+ object at \w+>", "", text)
    lines = [line for line in text.splitlines() if line.strip()]
    retries = [line.partition("broken by")[2] or line for line in lines if "Retrying" in line]
    errors = [line for line in lines if line.startswith("ERROR") and not re.search("Ignored the|Exception:$", line)]
    kept_lines = retries[-1:] + (errors or lines)[-2:]
    summary = " ".join(" ".join(kept_lines).split())
    if not summary:
        return PipFailed(kind, "pip ended without a word.")
    if len(summary) > _LONGEST_MESSAGE:
        summary = summary[: _LONGEST_MESSAGE // 2] + " ... " + summary[-_LONGEST_MESSAGE // 2 :]
    return PipFailed(kind, f"pip said: {summary.rstrip('.')}.")


def _major_and_minor(text: str) -> tuple[int, int]:
    """Return the first version in the text: (20, 3) for "pip-20.3.4". A node may not have the library `packaging`."""
    match = re.search(r"([0-9]+)\.([0-9]+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _oldest_pip_wheel(folder: str | Path | None) -> Path | None:
    """Return the folder's oldest wheel of pip itself, because a newer one may not run on this node's Python."""
    if not folder:
        return None
    return min(Path(folder).glob("pip-*py3-none-any.whl"), key=lambda wheel: _major_and_minor(wheel.name), default=None)


def _site_with_installed_pip() -> Path | None:
    """Return the site-packages folder that holds the running Python's pip, or None if that Python has no pip."""
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin and os.path.isfile(spec.origin):
        return Path(spec.origin).parent.parent
    return None


@dataclass
class Pip:
    """Runs pip with `python`, which need not have pip itself. `scratch` is an empty folder; the caller removes it."""

    python: str
    scratch: Path
    deadline: float  # On the monotonic clock.
    wheelhouse: str | None = None  # If given, pip uses this folder and no index.
    _pip_code: Path | None = None

    def run(self, *arguments: str) -> None:
        """Raises PipFailed, or Problem if there is no pip or the run is cancelled."""
        if not self._pip_code:
            self._pip_code = self._find_pip_code()
        self._run_pip(self._pip_code, *arguments)

    def flush(self) -> None:
        """Write what was installed to disk. A child process does it, so that the deadline applies."""
        self._run(bootstrap.command(self.python, sync_environment))

    def _find_pip_code(self) -> Path:
        """Return a folder or wheel in `scratch` that provides a recent enough pip when it is put on PYTHONPATH."""
        if site := _site_with_installed_pip() or self._site_from_ensurepip():
            # Link to pip alone. If pip could see the rest of site-packages, it would count those packages as installed.
            pip_only = self.scratch / "pip-only"
            pip_only.mkdir()
            (pip_only / "pip").symlink_to(site / "pip")
            import importlib.metadata  # This import is slow, and is needed only when there is something to install.

            installed = importlib.metadata.distributions(name="pip", path=[str(site)])
            if any(_major_and_minor(pip.version) >= _OLDEST_PIP for pip in installed):
                return pip_only
            self._run_pip(pip_only, "download", "--dest", str(self.scratch), "pip")
        if wheel := _oldest_pip_wheel(self.scratch) or _oldest_pip_wheel(self.wheelhouse):
            link = self.scratch / "linked.whl"
            link.symlink_to(wheel)
            return link
        raise Problem(
            SETUP,
            f"{sys.executable} has neither pip nor ensurepip. Install the distribution's python3-pip or python3-venv, "
            "or set gpu_runtime_wheelhouse to a folder made by the playbook fleetcheck.gpu.wheelhouse.",
        )

    def _site_from_ensurepip(self) -> Path | None:
        """Make a throwaway venv with pip, and return its site-packages. None without ensurepip, as on Debian."""
        folder = self.scratch / "with-pip"
        try:
            self._run([self.python, "-m", "venv", str(folder)])
        except PipFailed as failure:
            if failure.kind != "other":
                raise
            return None
        return next(folder.glob("lib/python*/site-packages"))

    def _environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
        if self.wheelhouse:  # Ignore the node's pip settings, because a find-links there could use the network.
            environment = {name: value for name, value in environment.items() if not name.startswith("PIP_")}
            environment["PIP_CONFIG_FILE"] = os.devnull
        return {**environment, "TMPDIR": str(self.scratch)}  # /tmp is often too small for these wheels.

    def _run_pip(self, pip_code: Path, *arguments: str) -> None:
        command = [self.python, "-m", "pip", *arguments, *_OPTIONS]
        if self.wheelhouse:
            command += ["--no-index", "--find-links", self.wheelhouse]
        # PYTHONPATH is relative to `scratch`, because the full path may hold a colon, which would split it.
        self._run(command, PYTHONPATH=pip_code.name)

    def _run(self, command: list[str], **variables: str) -> None:
        """Run a command in `scratch`, with these extra environment variables. Raises PipFailed."""
        result = run_command(
            command,
            self.deadline - time.monotonic(),
            kept_bytes=MIB,
            folder=str(self.scratch),
            environment={**self._environment(), **variables},
            separate_stderr=True,
        )
        if result.start_error:
            raise result.start_error
        if result.exit_code is None:
            raise PipFailed("slow", "pip did not finish in time.")
        if result.exit_code < 0:
            raise PipFailed("other", f"pip died of signal {-result.exit_code}, perhaps for lack of memory.")
        if result.exit_code:
            raise failure_from_output(result.stderr)


def sync_environment() -> None:
    """Run in a child process: flush the file system that holds the child's Python environment."""
    ctypes.CDLL(None).syncfs(os.open(sys.prefix, os.O_RDONLY))
