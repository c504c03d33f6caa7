"""Plants faults in a real PyTorch job of four ranks, and sees whom the playbook diagnose names, and at what cost.

    python -m benchmarks.diagnose [--plantings 10]

The ranks share this machine's first GPU. Each is an inventory host of its own, which sees only its own process.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from .common import Table
from .training_job import RANKS, TrainingJob

_TRIES, _TIMED = 10, 3
_SLOW_MS = 60
_DELAYS_MS = (15, 30, 45)
_QUEUE_FILLS_S = 2.5  # A host that launches ahead is paced by its GPU only once CUDA's queue is full.
_STAGGER_S = 0.5


class Answer(NamedTuple):
    job: dict[str, Any]  # as report.json has it
    seconds: float

    @property
    def named(self) -> list[tuple[str, int, int, str]]:
        """Each suspect's host, rank, pid and state."""
        suspects = (rank for rank in self.job["ranks"] if rank["is_suspect"])
        return [(rank["host"], rank["rank"], rank["pid"], rank["state"]) for rank in suspects]


def _write_inventory(job: TrainingJob, folder: Path, watch_s: float) -> Path:
    hosts = {}
    for rank, process in enumerate(job.ranks):
        root = folder / f"n{rank}"
        (root / "proc").mkdir(parents=True)
        (root / "sys").symlink_to("/sys")
        for name in ("self", "sys", "uptime", "stat", "meminfo", "cpuinfo", str(process.pid)):
            (root / "proc" / name).symlink_to(f"/proc/{name}")
        hosts[root.name] = {"gpu_validate_options": {"all": {"host_root": str(root)}, "watch": {"duration": watch_s}}}
    variables = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    # The four hosts are one machine, which the history would rightly remark on.
    variables |= {"gpu_runtime_install": "false", "gpu_history": "false"}
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": variables}}))
    return folder / "hosts.json"


def diagnose(job: TrainingJob, watch_s: float = 10) -> Answer:
    folder = Path(tempfile.mkdtemp(dir=job.folder))
    command = [
        sys.executable,
        "-m",
        "ansible",
        "playbook",
        "fleetcheck.gpu.diagnose",
        "-e",
        f"gpu_job=n[0-{RANKS - 1}]",
    ]
    command += ["-i", str(_write_inventory(job, folder, watch_s))]
    environment = os.environ | {"FLEETCHECK_GPU_JOURNAL": str(folder / "journal")}
    began = time.monotonic()
    ended = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    seconds = time.monotonic() - began
    if not (report := folder / "gpu-reports/latest/report.json").exists():
        raise SystemExit(ended.stdout + ended.stderr)
    return Answer(json.loads(report.read_text())["job"], seconds)


def _diagnose_several(job: TrainingJob, count: int) -> list[Answer]:
    def staggered(place: int) -> Answer:
        time.sleep(place * _STAGGER_S)
        return diagnose(job)

    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(staggered, range(count)))
    print(f"  {answers[0].job['answer']}", flush=True)
    return answers


def _shares(plantings: int) -> Iterator[tuple[int, int]]:
    """Yield the rank of each planting, and how many of the ten diagnoses look at it."""
    for planting in range(plantings):
        yield (planting + 1) % RANKS, len(range(planting, _TRIES, plantings))


def _times_named(job: TrainingJob, rank: int, count: int, state: str) -> int:
    expected = [(f"n{rank}", rank, job.ranks[rank].pid, state)]
    return sum(answer.named == expected for answer in _diagnose_several(job, count))


def _step_times(job: TrainingJob, since: float) -> list[float]:
    ends = [end for end in job.step_ends() if end > since]
    return [later - earlier for earlier, later in zip(ends, ends[1:])]


def _healthy(table: Table, job: TrainingJob, plantings: int) -> None:
    answers = [answer for _rank, count in _shares(plantings) for answer in _diagnose_several(job, count)]
    nobody_blamed = sum(answer.job["cause"] == "nothing" for answer in answers)
    table.target("Healthy job: nobody blamed, of 10", nobody_blamed, ">=", 10)


def _cost(table: Table, job: TrainingJob) -> None:
    """Single diagnoses take turns with idle time, so that a drift of the step time counts on both sides."""
    answers, alone, watched = [], [], []
    for _ in range(_TIMED):
        began = time.monotonic()
        time.sleep(5)
        alone += _step_times(job, began)
        began = time.monotonic()
        answers.append(diagnose(job))
        watched += _step_times(job, began)
    table.note("Step time alone, ms", 1e3 * statistics.fmean(alone))
    table.target(
        "Step time while diagnosed, over alone", statistics.fmean(watched) / statistics.fmean(alone), "<=", 1.01
    )
    table.target("Longest answer, s", max(answer.seconds for answer in answers), "<=", 20)


def _recoverable_faults(table: Table, job: TrainingJob, plantings: int) -> None:
    faults: dict[str, Callable[[int], None]] = {
        "slow": lambda rank: job.order(rank=rank, host_ms=_SLOW_MS),
        "stuck": lambda rank: job.order(rank=rank, stuck=True),
        "stopped": lambda rank: job.ranks[rank].send_signal(signal.SIGSTOP),
    }
    for state, plant in faults.items():
        named = 0
        for rank, count in _shares(plantings):
            plant(rank)
            named += _times_named(job, rank, count, state)
            job.ranks[rank].send_signal(signal.SIGCONT)
            job.order()
            job.wait_for_steps(3)
        table.target(f"A {state} rank: named alone, of 10", named, ">=", 10)


def _small_delays(table: Table, job: TrainingJob) -> None:
    """Note how often rank 2 is last, and whether it is named, if its GPU is slow under hosts that launch ahead."""
    for delay_ms in (0, *_DELAYS_MS):
        job.order(rank=2, gpu_ms=delay_ms, launch_ahead=True)
        time.sleep(_QUEUE_FILLS_S if not delay_ms else 0)
        (answer,) = _diagnose_several(job, 1)
        shares = [rank["last_share"] for rank in answer.job["ranks"]]
        table.note(f"Launching ahead, GPU {delay_ms} ms late: highest share as the last", max(shares))
        table.note(
            f"Launching ahead, GPU {delay_ms} ms late: rank 2 named alone", [each[1] for each in answer.named] == [2]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "how often each fault is planted. With under 10, several diagnoses look at one planting at once"
    parser.add_argument("--plantings", type=int, choices=range(1, _TRIES + 1), default=_TRIES, help=about)
    plantings, table = parser.parse_args().plantings, Table()
    with tempfile.TemporaryDirectory() as folder:
        with TrainingJob(Path(folder, "job"), "grouped") as job:
            job.wait_for_steps(20)
            _cost(table, job)
            _healthy(table, job, plantings)
            _recoverable_faults(table, job, plantings)
            _small_delays(table, job)
        named = 0
        for planting, (rank, count) in enumerate(_shares(plantings)):
            with TrainingJob(Path(folder, str(planting)), "grouped") as job:
                job.wait_for_steps(3)
                job.ranks[rank].kill()
                job.ranks[rank].wait()
                named += _times_named(job, rank, count, "dead")
        table.target("A killed rank: named alone, of 10", named, ">=", 10)
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
