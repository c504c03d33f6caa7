"""What a large simulated fleet's report costs, beside another release's, and how soon the page responds.

Needs Chromium.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import sync_playwright

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.codec import decode
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from benchmarks.common import Table, isolated
from benchmarks.large_run import save_large_run, sound_and_faulty

_CHECKOUT = Path(__file__).parents[1]
_MOST_GROWTH = 1.25  # of the CPU time per added node, which is constant if the cost is linear


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def _refuse(warning: str) -> None:
    raise RuntimeError(warning)


def record_live(results: Path, report_dir: Path) -> tuple[float, Cost]:
    """Record a run as the callback does. Return the CPU seconds of saving the results, and the cost of finishing."""
    variables = Variables({"gpu_report_dir": str(report_dir), "gpu_history": False}, lambda value: value)
    recording, started = Recording(variables, _refuse, check_mode=False, label="Simulated"), time.process_time()
    with results.open("rb") as lines:
        for event in map(decode, lines):
            if "host" in event:
                recording.add([event])
    saved = time.process_time()
    recording.finish(partial=False)
    # Unlike ru_maxrss, this does not inherit the parent's peak.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return saved - started, Cost(time.process_time() - saved, int(peak_kib) * 1024 / 1e6)


def collections_path(release: str, folder: Path) -> Path:
    """Return a folder in which Ansible finds `release`, which is a checkout's path or a git revision."""
    collection = folder / "ansible_collections/fleetcheck/gpu"
    collection.parent.mkdir(parents=True)
    if Path(release, "galaxy.yml").is_file():
        collection.symlink_to(Path(release).resolve())
    else:
        collection.mkdir()
        archive = subprocess.run(["git", "archive", release], cwd=_CHECKOUT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", collection], input=archive.stdout, check=True)
    return folder


def playbook_cost(collections: Path, source: Path, report_dir: Path) -> Cost:
    """Return the cost of the whole playbook `report`. The calling process must have no other children."""
    shutil.rmtree(report_dir, ignore_errors=True)
    given = json.dumps({"gpu_report_from": str(source), "gpu_report_dir": str(report_dir)})
    command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.report", "-e", given]
    only_there = {"ANSIBLE_COLLECTIONS_PATH": str(collections), "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false"}
    subprocess.run(command, check=True, input=b"", capture_output=True, env=os.environ | only_there)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def costs_in_turn(cases: list[tuple[Path, Path, Path]], repeats: int) -> list[Cost]:
    """Return each case's median cost. The cases take turns, since a shared machine's speed drifts."""
    rounds = [[isolated(playbook_cost, *case) for case in cases] for _ in range(repeats)]
    return [Cost(*map(statistics.median, zip(*trials))) for trials in zip(*rounds)]


def seconds_to_respond(page_file: Path, repeats: int) -> float:
    """Return the median seconds to open the page, search for a node, and draw that node."""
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


def compare(table: Table, ours: Path, theirs: Path, results: Path, repeats: int) -> None:
    """Compare the two releases' costs. Each release's new run is left in the folder `reports` below its own."""

    def note(what: str, own: Cost, other: Cost) -> float:
        table.note(f"{what}: CPU s", own.cpu_s)
        table.note("The other release, CPU s", other.cpu_s)
        table.note("Memory, MB", own.peak_mb)
        table.note("The other release, MB", other.peak_mb)
        return own.cpu_s / other.cpu_s

    # 1.2.0 neither checks nor judges again a run that it saved itself, so the two cases differ.
    foreign = costs_in_turn([(each, results, each / "reports") for each in (ours, theirs)], repeats)
    table.target("CPU over the other release's", note("A run that neither release saved", *foreign), "<=", 1)
    own = costs_in_turn([(each, each / "reports", each / "again") for each in (ours, theirs)], repeats)
    table.target("CPU over the other release's", note("A run that the same release saved", *own), "<=", 1)


def check_growth(table: Table, ours: Path, results_by_size: dict[int, Path], repeats: int) -> None:
    cases = [(ours, results, ours / "again") for results in results_by_size.values()]
    cpu_s = {nodes: cost.cpu_s for nodes, cost in zip(results_by_size, costs_in_turn(cases, repeats))}
    for nodes, seconds in cpu_s.items():
        table.note(f"{nodes:,} nodes, CPU s", seconds)
    small, middle, large = cpu_s
    below, above = ((cpu_s[end] - cpu_s[start]) / (end - start) for start, end in ((small, middle), (middle, large)))
    table.target(f"CPU per added node, above {middle:,} nodes over below", above / below, "<=", _MOST_GROWTH)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", help="the other release: the path of a checkout, or a git revision")
    parser.add_argument("--nodes", type=int, default=1000, help="100 or more")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the largest run")
    arguments, table = parser.parse_args(), Table()
    nodes, repeats = arguments.nodes, arguments.repeats
    if nodes < 100:
        parser.error("--nodes must be 100 or more")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ours = collections_path(str(_CHECKOUT), scratch / "ours")
        theirs = collections_path(arguments.against, scratch / "theirs")
        facts = sound_and_faulty(scratch)
        results = {size: scratch / f"{size}.jsonl" for size in (nodes // 10, nodes // 2, nodes)}
        for size, path in results.items():
            isolated(save_large_run, path, facts, size)
        print(f"Playbook report, {nodes:,} nodes", flush=True)
        compare(table, ours, theirs, results[nodes], repeats)
        check_growth(table, ours, results, repeats)

        print(f"A validation's report, {nodes:,} nodes", flush=True)
        saving_s, ending = isolated(record_live, results[nodes], scratch / "live")
        page = scratch / "live/latest/report.html"
        table.note("Saving the results as they arrive, CPU s", saving_s)
        table.note("Judging and writing, CPU s", ending.cpu_s)
        table.note("Memory, MB", ending.peak_mb)
        table.note("report.json, MB", page.with_suffix(".json").stat().st_size / 1e6)
        table.note("report.html, MB", page.stat().st_size / 1e6)
        table.note("Open the page, search, open a node, s", seconds_to_respond(page, repeats))
        if arguments.keep:
            shutil.copytree(page.parent, arguments.keep)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
