"""Judging a large simulated fleet and writing its report, and how soon the page responds. Needs Chromium."""

from __future__ import annotations

import argparse
import json
import math
import random
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playwright.sync_api import sync_playwright

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.sampler import SERIES_POINTS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from benchmarks.common import Table, isolated
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.rdma import fit_nics
from tests.support.simulated import MODELS, host_events, measure, twin

Facts = dict[str, Any]
_ONE_FAULTY_IN = 50


class Cost(NamedTuple):
    saving_cpu_s: float
    wall_s: float
    cpu_s: float
    peak_mb: float


def _refuse(warning: str) -> None:
    raise RuntimeError(warning)


def judge_and_write(results: Path, report_dir: Path) -> Cost:
    """As the callback does it: results are saved one by one as they arrive, and the report is written at the end."""
    variables = Variables({"gpu_report_dir": str(report_dir), "gpu_history": False}, lambda value: value)
    recording = Recording(variables, _refuse, check_mode=False, label="Simulated")
    with results.open() as lines:
        for line in lines:
            recording.add([json.loads(line)])
    started, cpu_before = time.perf_counter(), time.process_time()
    recording.finish(partial=False)
    wall_s, cpu_s = time.perf_counter() - started, time.process_time() - cpu_before
    # Unlike ru_maxrss, this does not inherit the parent's peak.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return Cost(cpu_before, wall_s, cpu_s, peak_kib * 1024 / 1e6)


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the runs")
    arguments, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory() as scratch:
        results, report_dir = Path(scratch, "results"), (arguments.keep or Path(scratch)).resolve()
        sound, faulty = (Node(Path(scratch, name), 8, "switches") for name in ("sound", "faulty"))
        fit_nics(sound)
        fit_nics(faulty)[4].up(200)
        faulty.gpus[6].peer_faults = {"to": {"share": 0.5}, "from": {"share": 0.5}}
        faulty.gpus[2].trained_at(5, 8)
        faulty.gpus[5].stuck_at_zero = [(20 << 30, 3)]
        facts, costs = (standard_facts(sound), standard_facts(faulty)), []
        for nodes in (arguments.nodes // 10, arguments.nodes):
            with results.open("w") as lines:
                lines.writelines(json.dumps(event) + "\n" for event in fleet_events(*facts, nodes))
            trials = [isolated(judge_and_write, results, report_dir) for _ in range(arguments.repeats)]
            costs.append(cost := Cost(*map(statistics.median, zip(*trials))))
            table.note(f"{nodes:,} nodes: start-up, decoding and saving the results, CPU s", cost.saving_cpu_s)
            table.note(f"{nodes:,} nodes: judging and writing, CPU s", cost.cpu_s)
            table.target(f"{nodes:,} nodes: judging and writing, s", cost.wall_s, "<=", 5)
            table.target(f"{nodes:,} nodes: peak memory with the run loaded, MB", cost.peak_mb, "<=", 500)
        page = report_dir / "latest/report.html"
        table.note("report.json, MB", page.with_suffix(".json").stat().st_size / 1e6)
        table.target("report.html, MB", page.stat().st_size / 1e6, "<=", 10)
        table.target("open the page, search, open a node, s", seconds_to_respond(page, arguments.repeats), "<=", 2)
    table.target("ten times the fleet: CPU time ratio", costs[1].cpu_s / costs[0].cpu_s, "<=", 11)
    table.target("ten times the fleet: memory ratio", costs[1].peak_mb / costs[0].peak_mb, "<=", 11)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
