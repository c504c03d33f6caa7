"""The stand-in node as one worker process sees it. tests/support/node.py writes its description."""

import ctypes
import json
import os
import signal
import socket
import threading
import time
from pathlib import Path

ROOT = Path(os.environ["STAND_IN_NODE"])
SPEC = json.loads((ROOT / "node.json").read_text())


if (ROOT / "firewall").exists():
    # A listener at the node's address ends up at a port where nobody looks for it.
    _create_server = socket.create_server
    socket.create_server = lambda place, **more: _create_server((place[0], 0), **more)


class Misuse(Exception):
    """The caller's mistake. It is no error of the library's, so that no probe can take it for a sick GPU."""


def _lives(pid):
    try:
        return str(ROOT).encode() in Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


class Gpu:
    """One GPU's description, and what this process has done to it. All the libraries share it."""

    def __init__(self, spec):
        self.spec = spec
        self.loaded = self.sampled = False

    def load(self):
        if not self.loaded:
            with (ROOT / "loads").open("a") as loads:
                loads.write(f"{self.spec['address']} {time.time()} {os.getpid()}\n")
            for path, text in self.spec["written_under_load"].items():
                Path(path).write_text(text)
            self.loaded = True

    def processes(self):
        """Those of the workers that have loaded it and still live, by the numbers that the host has for them."""
        log = ROOT / "loads"
        loads = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        pids = [int(pid) for address, _time, pid in loads if address == self.spec["address"] and _lives(pid)]
        return [{"pid": pid + 5_000_000 * SPEC["in_container"], "usedGpuMemory": 520 << 20} for pid in pids]

    @property
    def in_load_window(self):
        """A probe samples from a thread of its own, and only while its load runs."""
        return self.loaded and threading.active_count() > 1


GPUS = [Gpu(spec) for spec in SPEC["gpus"] if spec["in_nvml"]]


def require(library):
    if library in SPEC["missing"]:
        raise ModuleNotFoundError(f"No module named '{library}'", name=library)


def finds_driver(library):
    if SPEC["opens_libraries"]:
        try:
            ctypes.CDLL(library)
        except OSError:
            return False
    return True


def end_process(why):
    """For a mistake whose exception the caller would swallow."""
    os.write(2, f"{why}\n".encode())
    os._exit(os.EX_SOFTWARE)


def misbehave(how):
    if how == "hang":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        time.sleep(600)
    elif how == "rubbish":
        for descriptor in (1, 2):
            os.write(descriptor, b'{"done": null}\n\xff\x00{{ 7 * 7 }}\n' * 20000)
    elif how == "node_dies":  # The job goes, and its workers with it.
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    elif how:
        os.kill(os.getpid(), {"crash": signal.SIGSEGV, "killed": signal.SIGKILL, "stopped": signal.SIGSTOP}[how])
