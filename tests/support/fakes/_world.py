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
    # To play a closed firewall, every listener gets a random port in place of the one that it asked for.
    _create_server = socket.create_server
    socket.create_server = lambda place, **more: _create_server((place[0], 0), **more)


class Misuse(Exception):
    """The product has used a library wrongly. No library raises this type, so no probe can take it for a bad GPU."""


def _is_running(pid):
    try:
        return str(ROOT).encode() in Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


class Gpu:
    """One GPU's description, and what this process has done to that GPU. All the stand-in libraries share it."""

    def __init__(self, spec, parent=None):
        self.spec, self.parent = spec, parent
        self.loaded = self.sampled = False

    def load(self):
        if not self.loaded:
            with (ROOT / "loads").open("a") as loads:
                loads.write(f"{self.spec['address']} {time.time()} {os.getpid()}\n")
            for path, text in self.spec["written_under_load"].items():
                Path(path).write_text(text)
            self.loaded = True
            if self.parent:  # An instance's load shows in its parent's sensors and counters.
                self.parent.loaded = True

    def processes(self):
        """Return NVML's entries for the living workers that have loaded this GPU."""
        log = ROOT / "loads"
        loads = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        pids = [int(pid) for address, _time, pid in loads if address == self.spec["address"] and _is_running(pid)]
        host_offset = 5_000_000 if SPEC["in_container"] else 0  # NVML gives the host's process ids.
        return [{"pid": pid + host_offset, "usedGpuMemory": 520 << 20} for pid in pids]

    @property
    def in_load_window(self):
        """Whether a load is running. A second thread shows that, since a probe samples only during its load."""
        return self.loaded and threading.active_count() > 1


GPUS = [Gpu(spec) for spec in SPEC["gpus"] if spec["in_nvml"]]
INSTANCES = [Gpu(spec, gpu) for gpu in GPUS for spec in gpu.spec["instances"]]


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
    """Report a misuse by exiting, where the caller would swallow an exception."""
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
