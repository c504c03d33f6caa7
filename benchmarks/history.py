"""What the history adds to a run of a large fleet, after a month of runs and after a year. Needs no GPU.

The first runs are judged and stored as real runs are. The rest are made by copying rows under new ids: validations,
fault ids and runs. No other kind of row grows without a limit.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts.publish import publish
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import attach_pasts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.memory import garbage_collector_paused
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.codec import decode, encode
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.samples import samples_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.database import open_database, transaction
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.history import History
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.settings import FILE_NAME, HistorySettings
from benchmarks.common import Table
from benchmarks.large_run import core_facts
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.simulated import host_events, twin

Facts = dict[str, Any]
_REAL_RUNS = 6
_FAULTY = 0.02  # the share of faulty nodes, chosen anew for each run
_DAY_S = 86400


def _day(days_ago: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - days_ago * _DAY_S))


def simulated_run(sound: Facts, faulty: Facts, nodes: int, days_ago: int) -> Run:
    chance, at = random.Random(days_ago), _day(days_ago)
    run = Run({"id": f"run-{days_ago}", "started_at": at, "check_mode": False, "began": {}}, ending={"partial": False})
    for place in range(nodes):
        name = f"node{place:04d}"
        facts = twin(faulty if chance.random() < _FAULTY else sound, name, noise=0.01, rng=chance)
        for port in facts["gpu_network"]["ports"]:
            port["guid"] = f"{place:04x}:{port['id']}"
        run.apply(host_events(name, facts))
    return run


def _folder(report_dir: Path, name: str) -> Path:
    """Make an empty saved run. The history does not read a run's folder again once it has stored the run."""
    (report_dir / name).mkdir(parents=True)
    (report_dir / name / "results.jsonl").write_text("\n")
    return report_dir / name


def _refuse(warning: str) -> None:
    raise RuntimeError(warning)


@garbage_collector_paused()
def one_more_run(report_dir: Path, run: Run) -> dict[str, float]:
    """Add a run to the history. Return the seconds of each step that a run takes only because of the history."""
    folder, seconds = _folder(report_dir, run.header["id"]), dict[str, float]()
    history = History(report_dir / FILE_NAME, HistorySettings(None, report_dir), _refuse, folder)
    measured, started = samples_by_host(run), time.perf_counter()

    def lap(what: str) -> float:
        nonlocal started
        seconds[what], started = time.perf_counter() - started, time.perf_counter()
        return seconds[what]

    judge_fleet(run, measured=measured)
    lap("judging")
    without_a_past = seconds["judging"]
    history.begin()
    with history.state() as state:
        attach_pasts(state, run, measured)
    lap("reading")
    for host in run.hosts.values():  # In a play, the judging step hands each past to the callback to save.
        encode(decode(encode(host.past)))
    lap("saving each past")
    fleet = judge_fleet(run, measured=measured)
    seconds["judging"] = lap("judging") - without_a_past
    for samples in measured.values():  # In a play, the callback does not inherit this index from the judging step.
        del samples.by_key
    history.add_run(run, fleet, folder)
    lap("writing")
    publish(history, run, folder, [], [], _refuse)
    lap("fleet.prom")
    return seconds


def lengthen(report_dir: Path, runs: int) -> None:
    """Grow the history to the size that it would have after so many runs."""
    with open_database(report_dir / FILE_NAME) as database, transaction(database, writes=True):
        # The real runs' rows are copied together, as often as it takes.
        (last_row,) = database.execute("SELECT max(rowid) FROM state").fetchone()
        for copy in range(runs // _REAL_RUNS - 1):
            database.execute(
                "INSERT INTO state SELECT kind, CAST(key || ? AS BLOB), host, value FROM state "
                "WHERE rowid <= ? AND kind IN ('validations', 'applied_ids')",
                [f"#{copy}", last_row],
            )
        for days_ago in range(runs, _REAL_RUNS, -1):
            name = _folder(report_dir, f"run-{days_ago}").name
            database.execute("INSERT INTO runs VALUES (?, 1, ?, 1, 0, NULL)", [name, name])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory() as scratch:
        sound, faulty = (Node(Path(scratch, name), 8, "switches") for name in ("sound", "faulty"))
        fit_nics(sound)
        fit_nics(faulty)
        faulty.gpus[5].stuck_at_zero = [(20 << 30, 3)]
        facts, seed = json.loads(json.dumps([core_facts(sound), core_facts(faulty)])), Path(scratch, "seed")
        for days_ago in range(_REAL_RUNS, 0, -1):
            one_more_run(seed, simulated_run(facts[0], facts[1], arguments.nodes, days_ago))
        today = pickle.dumps(simulated_run(facts[0], facts[1], arguments.nodes, 0))
        trials: dict[int, list[dict[str, float]]] = {36: [], 366: []}
        for runs in trials:
            lengthen(shutil.copytree(seed, Path(scratch, str(runs))), runs)
            table.note(f"{runs} runs: the history, MB", Path(scratch, str(runs), FILE_NAME).stat().st_size / 1e6)
        for _ in range(arguments.repeats):
            for runs, timings in trials.items():
                copy = shutil.copytree(Path(scratch, str(runs)), Path(scratch, "copy"))
                os.sync()  # Otherwise the commit would wait for the whole copy.
                timings.append(one_more_run(copy, pickle.loads(today)))
                shutil.rmtree(copy)
    for what in trials[366][0]:
        table.note(f"366 runs: {what}, s", statistics.median(each[what] for each in trials[366]))
    for runs, timings in trials.items():
        table.note(f"{runs} runs: the slowest trial, s", max(sum(each.values()) for each in timings))
    month, year = (statistics.median(sum(each.values()) for each in timings) for timings in trials.values())
    table.note("36 runs: one more run costs, s", month)
    table.target("366 runs: one more run costs, s", year, "<=", 5)
    table.target("a year's cost over a month's", year / month, "<=", 1.5)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
