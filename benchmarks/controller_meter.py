"""The CPU time and memory of a command and of all that it starts, ssh's detached control masters included."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import os
import resource
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_SAMPLE_EVERY_S = 0.5


@dataclass
class Cost:
    wall_s: float = 0.0
    cpu_s: float = 0.0
    peak_mb: float = 0.0
    ansible_peak_mb: float = 0.0  # Without the ssh clients.
    reference_ms: float = 0.0  # What a fixed piece of work took meanwhile, since a shared machine's speed drifts.

    @property
    def in_references(self) -> float:
        """The CPU time as a multiple of the fixed piece of work."""
        return 1000 * self.cpu_s / self.reference_ms


def reference_ms() -> float:
    started = time.thread_time()
    copy.deepcopy([{"index": index, "names": ["a", "b"]} for index in range(1000)])
    return 1000 * (time.thread_time() - started)


def _descendants(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from _descendants(child)


def _memory_mb() -> tuple[float, float]:
    """Return the memory of Ansible and of its ssh clients, as proportional set sizes: shared pages count once."""
    ansible = ssh = 0.0
    for pid in _descendants(os.getpid()):
        with contextlib.suppress(OSError, IndexError):
            size_mb = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6
            if Path(f"/proc/{pid}/comm").read_text().startswith("ssh"):
                ssh += size_mb
            else:
                ansible += size_mb
    return ansible, ssh


def _reap_the_rest() -> None:
    for pid in list(_descendants(os.getpid())):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def measure(command: list[str], folder: Path, environment: dict[str, str]) -> Cost:
    """Run and measure a command. The caller must have no other children, since this ends all its descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cost, started = Cost(), time.monotonic()
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    references = []
    while process.poll() is None:
        references.append(reference_ms())
        ansible, ssh = _memory_mb()
        cost.peak_mb, cost.ansible_peak_mb = max(cost.peak_mb, ansible + ssh), max(cost.ansible_peak_mb, ansible)
        time.sleep(_SAMPLE_EVERY_S)
    cost.wall_s, cost.reference_ms = time.monotonic() - started, statistics.mean(references)
    _reap_the_rest()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost.cpu_s = usage.ru_utime + usage.ru_stime
    return cost
