"""Judging a large simulated fleet and writing its report, and how soon the page responds. Needs Chromium."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import sync_playwright

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.pages import compile_templates
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from benchmarks.common import Table, isolated
from benchmarks.controller_meter import reference_ms
from benchmarks.large_run import save_large_run, sound_and_faulty


class Cost(NamedTuple):
    saving_cpu_s: float
    wall_s: float
    cpu_s: float
    peak_mb: float
    reference_ms: float  # A shared machine's speed drifts. This is what one fixed piece of work took meanwhile.


def _refuse(warning: str) -> None:
    raise RuntimeError(warning)


def _kib(file: Path, key: str) -> int:
    return sum(map(int, re.findall(rf"{key}:\s*(\d+)", file.read_text())))


def _watch(sizes_kib: list[int], references_ms: list[float]) -> None:
    """Notes how much memory this process's forks do not share with it, and how fast the machine is."""
    for turn in itertools.count():
        references_ms += [] if turn % 3 else [reference_ms()]
        with contextlib.suppress(OSError):  # One has just ended.
            forks = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
            sizes_kib.append(sum(_kib(Path(f"/proc/{pid}/smaps_rollup"), "Private_Dirty") for pid in forks))
        time.sleep(0.2)


def _cpu_s() -> float:
    return sum(os.times()[:4])


def judge_and_write(results: Path, report_dir: Path) -> Cost:
    """As the callback does it: results are saved one by one as they arrive, and the report is written at the end."""
    variables = Variables({"gpu_report_dir": str(report_dir), "gpu_history": False}, lambda value: value)
    recording = Recording(variables, _refuse, check_mode=False, label="Simulated")
    with results.open() as lines:
        for event in map(json.loads, lines):
            recording.add([event] if "host" in event else [])
    compile_templates()
    of_forks_kib, references_ms = [0], list[float]()
    threading.Thread(target=_watch, args=[of_forks_kib, references_ms], daemon=True).start()
    started, cpu_before = time.perf_counter(), _cpu_s()
    recording.finish(partial=False)
    wall_s, cpu_s = time.perf_counter() - started, _cpu_s() - cpu_before
    # Unlike ru_maxrss, this does not inherit the parent's peak.
    peak_kib = _kib(Path("/proc/self/status"), "VmHWM") + max(of_forks_kib)
    return Cost(cpu_before, wall_s, cpu_s, peak_kib * 1024 / 1e6, statistics.mean(references_ms))


def playbook_cpu_s(report_dir: Path, **variables: object) -> float:
    """Playbook report on the latest run, from start to end. Call it in a process that has no other children."""
    with tempfile.TemporaryDirectory() as again:
        given = json.dumps({"gpu_report_from": str(report_dir), "gpu_report_dir": again, **variables})
        command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.report", "-e", given]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_to_respond(page_file: Path, repeats: int) -> float:
    """From opening the page until a search has narrowed the table and the node that it found is drawn."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(repeats):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(page_file.as_uri())
            page.fill("#search", "node0007")
            page.click("#table tbody a")
            page.wait_for_selector("#ticket")
            times.append(time.perf_counter() - started)
            page.close()
    return statistics.median(times)


class Figures(NamedTuple):
    cost: Cost
    page_mb: float
    page_s: float


def measure(table: Table, results: Path, report_dir: Path, repeats: int) -> Figures:
    trials = []
    for _ in range(repeats):
        shutil.rmtree(report_dir, ignore_errors=True)
        trials.append(isolated(judge_and_write, results, report_dir))
    cost, page = Cost(*map(statistics.median, zip(*trials))), report_dir / "latest/report.html"
    table.note("Start-up, and saving the results as they arrive, CPU s", cost.saving_cpu_s)
    table.note("Judging and writing, CPU s", cost.cpu_s)
    table.note("Judging and writing, the quickest trial, s", min(trial.wall_s for trial in trials))
    table.note("The reference work meanwhile, ms", cost.reference_ms)
    table.note("report.json, MB", page.with_suffix(".json").stat().st_size / 1e6)
    return Figures(cost, page.stat().st_size / 1e6, seconds_to_respond(page, repeats))


def measure_the_playbook(table: Table, report_dir: Path, repeats: int) -> None:
    def cpu_s(**variables: object) -> float:
        run = functools.partial(playbook_cpu_s, report_dir, **variables)
        return statistics.median(isolated(run) for _ in range(repeats))

    table.target("Playbook report, CPU s", cpu_s(), "<=", 7.5)
    table.note("The same with a new threshold, CPU s", cpu_s(gpu_validate_min_h2d_gbs=40))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--ten-thousand", action="store_true", help="also that many nodes, once; needs 4 GB, and 7 GB of disk"
    )
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the run of 1,000 nodes")
    arguments, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        facts, results, report_dir = sound_and_faulty(scratch), scratch / "results", scratch / "reports"
        print("1,000 nodes", flush=True)
        isolated(save_large_run, results, facts, 1000)
        small = measure(table, results, report_dir, arguments.repeats)
        table.target("Judging and writing, s", small.cost.wall_s, "<=", 5)
        table.target("Peak memory with the run loaded, MB", small.cost.peak_mb, "<=", 400)
        table.target("report.html, MB", small.page_mb, "<=", 10)
        table.target("Open the page, search, open a node, s", small.page_s, "<=", 2)
        measure_the_playbook(table, report_dir, arguments.repeats)
        if arguments.keep:
            shutil.copytree(report_dir / "latest", arguments.keep)
        if arguments.ten_thousand:
            print("10,000 nodes, over 1,000", flush=True)
            isolated(save_large_run, results, facts, 10_000)
            large = measure(table, results, report_dir, 1)
            longer, drift = large.cost.wall_s / small.cost.wall_s, large.cost.reference_ms / small.cost.reference_ms
            table.note("Judging and writing, time as measured", longer)
            table.target("The same, corrected by the reference work", longer / drift, "<=", 11)
            table.target("Peak memory", large.cost.peak_mb / small.cost.peak_mb, "<=", 11)
            table.target("report.html, size", large.page_mb / small.page_mb, "<=", 11)
            table.target("Open the page, search, open a node, time", large.page_s / small.page_s, "<=", 11)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
