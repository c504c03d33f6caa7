"""Tiny wheels under the real names, a node to install them on, and a package index that never answers."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import build, packages
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker import bootstrap

PATIENCE_S = 120

# Stands in for a module's process: it sees the package, under the workers' alias, and nothing else of ours.
_NODE_PROCESS = """
import json, os, sys, types
code, host_name, options = sys.argv[1:]
sys.modules["ours"] = types.ModuleType("ours")
sys.modules["ours"].__path__ = [code]
real = os.uname()
os.uname = lambda: os.uname_result((real.sysname, host_name or real.nodename, *real[2:]))
from ours._core.problem import Problem
from ours._runtime import build
from ours._core import processes
processes.accept_stop_requests()
try:
    print(json.dumps(build.ensure_environment(**json.loads(options))))
except Problem as problem:
    print(json.dumps(problem.saved()))
"""


def make_wheel(
    folder: Path, requirement: str, *, needs: Sequence[str] = (), tag: str = "py3-none-any", python: str = ">=3"
) -> Path:
    """A wheel that meets the requirement and holds one module, named as the package is."""
    name, _, version = requirement.replace(">=", "==").partition("==")
    module, version = name.replace("-", "_"), version.replace("*", "1") or "1.0"
    info = f"{module}-{version}.dist-info"
    files = {
        f"{module}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: {python}\n"
        + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def make_wheels(folder: Path, *targets: packages.NodePlatform) -> None:
    for target in targets:
        for requirement in packages.requirements(target, with_cublas=True, with_nccl=True, with_command=True):
            make_wheel(folder, requirement)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def imports(python: str, module: str) -> bool:
    return subprocess.run([python, "-I", "-c", f"import {module}"], capture_output=True).returncode == 0


@dataclass
class Node:
    home: Path
    root: Path
    wheelhouse: Path

    @property
    def base(self) -> Path:
        return self.home / ".local/share/fleetcheck-gpu"

    def options(self, **changes):
        usual = {"path": None, "wheelhouse": str(self.wheelhouse), "cuda": "none", "with_cublas": False}
        return {**usual, "host_root": str(self.root), "check_mode": False, **changes}

    def ensure(self, **changes):
        return build.ensure_environment(**self.options(**changes))

    def start(self, *, python: str = sys.executable, host_name: str = "", **changes) -> subprocess.Popen:
        command = [python, "-I", "-c", _NODE_PROCESS, bootstrap.CODE_PATH, host_name]
        return subprocess.Popen([*command, json.dumps(self.options(**changes))], stdout=subprocess.PIPE, text=True)

    def add_gpu(self, device_id: str = "0x2330") -> None:
        devices = self.root / "sys/bus/pci/devices"
        devices.mkdir(parents=True, exist_ok=True)
        gpu = devices / f"0000:{len(os.listdir(devices)) + 1:02x}:00.0"
        gpu.mkdir()
        for name, text in (("vendor", "0x10de"), ("class", "0x030200"), ("device", device_id)):
            (gpu / name).write_text(text + "\n")

    def load_driver(self, version: str) -> Path:
        file = self.root / "sys/module/nvidia/version"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(version + "\n")
        return file


def result_of(process: subprocess.Popen) -> dict:
    return json.loads(process.communicate(timeout=PATIENCE_S)[0])


class SilentIndex:
    def __init__(self, listener: socket.socket) -> None:
        listener.settimeout(PATIENCE_S)
        self._listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/simple"

    def wait_for_pip(self) -> socket.socket:
        connection = self._listener.accept()[0]
        connection.settimeout(PATIENCE_S)
        return connection


def hangs_up(connection: socket.socket) -> bool:
    """Return whether pip closes the connection. pip's own timeout is set longer than our wait, so it was killed."""
    with connection:
        try:
            while connection.recv(4096):
                pass
        except socket.timeout:
            return False
    return True
