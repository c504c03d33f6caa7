"""The stand-in node as one worker process sees it. tests/support/node.py writes its description."""

import json
import os
import signal
import threading
import time
from pathlib import Path

ROOT = Path(os.environ["STAND_IN_NODE"])
SPEC = json.loads((ROOT / "node.json").read_text())

loaded_at = None
sampled_at = None


def require(library):
    if library in SPEC["missing"]:
        raise ModuleNotFoundError(f"No module named '{library}'", name=library)


def in_load_window():
    """A probe samples from a thread of its own, and only while its load runs."""
    return threading.active_count() > 1


def load(gpu):
    global loaded_at
    if loaded_at is None:
        with (ROOT / "loads").open("a") as loads:
            loads.write(f"{gpu['address']} {time.time()}\n")
        for path, text in gpu["written_under_load"].items():
            Path(path).write_text(text)
    loaded_at = time.monotonic()


def misbehave(how):
    if how == "hang":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        time.sleep(600)
    elif how == "rubbish":
        for descriptor in (1, 2):
            os.write(descriptor, b'{"done": null}\n\xff\x00{{ 7 * 7 }}\n' * 20000)
    elif how:
        os.kill(os.getpid(), {"crash": signal.SIGSEGV, "killed": signal.SIGKILL}[how])
