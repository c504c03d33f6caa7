"""Takes saved runs into the history: each in one transaction, and each validation once."""

from __future__ import annotations

import functools
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.subject import subject_label
from ...module_utils._core.untyped import Json, from_json, to_json
from ...module_utils._judging.fleet_checks import REGRESSION_PERCENT
from .._judge.failures import failures_of
from .._judge.judge import Fleet, judge_fleet, visits_of
from .._judge.outliers import key_of_group
from .._judge.standing import Standing
from .._judge.visit import Visit
from .._runs.folder import RESULTS, load_run, read_header
from .._runs.past import Machine
from .._runs.run import Run
from .._state.limits import limits_of_host
from .._state.samples import Samples, samples_of
from .._state.sheets import GroupKey
from .database import packed, transaction
from .failures import has_ended, load_standing, row_key, save_standing
from .figures import figures_of
from .hosts import Known, known_host, known_machine, save_unreached
from .loads import save_loads
from .logbooks import keep_logbook
from .memories import Memories
from .peers import save_peers
from .stays import save_stays
from .twins import save_twins

STANDING_FILE = "standing.json"  # in a run that pruning has spared: which of its failures were open, or ended
_FEWEST_TWINS = 4


def run_key(header: Json) -> str:
    """The same for a run that was moved or copied, and not for two that began in one second."""
    return f"{header['id']} {header.get('nonce', header['started_at'])}"


def _may_stand(key: str, noted: Json) -> bool:
    return key in noted["open"] if "open" in noted else key not in noted.get("ended", ())


def _statuses(visit: Visit) -> dict[str | None, str]:
    ports = (each for each in visit.verdict["parts"] if each["subject"]["kind"] == "port")
    of_parts = {subject_label(each["subject"]): each["status"] for each in ports}
    return {**of_parts, **{gpu["pci_address"]: gpu["status"] for gpu in visit.verdict["gpus"]}}


def _with_statuses(visit: Visit) -> Machine | None:
    if not (machine := visit.machine):
        return None
    statuses = {gpu["pci_address"]: gpu["status"] for gpu in visit.verdict["gpus"]}
    return {
        **machine,
        "parts": [{**each, "status": statuses.get(each["subject"]["id"], each["status"])} for each in machine["parts"]],
    }


class Intake:
    def __init__(self, database: sqlite3.Connection, home: Path, warn: Callable[[str], None]) -> None:
        """`home` is the folder of the history's file."""
        self._database, self._home, self._warn = database, home.resolve(), warn

    def path_of(self, folder: Path) -> str:
        return os.path.relpath(folder.resolve(), self._home)

    def _unread(self, report_dirs: list[Path], own: Path | None) -> Iterator[tuple[str, Path]]:
        sizes = dict(self._database.execute("SELECT path, size FROM files"))
        for results in (each for folder in report_dirs for each in folder.glob(f"*/{RESULTS}")):
            folder = results.parent
            try:
                size = results.stat().st_size
                if size and folder != own and folder.name != "latest" and sizes.get(self.path_of(folder)) != size:
                    yield str(read_header(str(folder))["started_at"]), folder
            except FileNotFoundError:  # Another run has pruned it.
                continue
            except (BadInput, KeyError) as error:
                self._warn(f"The history lacks {folder}. {error}")

    def catch_up(self, report_dirs: list[Path], own: Path | None = None) -> None:
        """Takes in what is new in the folders, but for the run `own`, which is still going."""
        for _, folder in sorted(self._unread(report_dirs, own)):
            try:
                size, header = (folder / RESULTS).stat().st_size, read_header(str(folder))
                is_judged_again = header.get("sources") or header["check_mode"]
                run = Run(header, ending={"partial": False}) if is_judged_again else self._load(folder)
                self.take(run, judge_fleet(run), folder, size)
            except FileNotFoundError:
                continue
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                self._warn(f"The history lacks {folder}, which cannot be judged: {error}")

    def _load(self, folder: Path) -> Run:
        return load_run(str(folder), lambda why: self._warn(f"{why} The history takes the rest of that run."))

    def take(self, run: Run, fleet: Fleet, folder: Path, size: int) -> None:
        """Check mode tests nothing, and a run that `report` made has nothing new."""
        key, is_real = run_key(run.header), not (run.header.get("sources") or run.header["check_mode"])
        with transaction(self._database, writes=True):
            row = self.path_of(folder), size, key, run.header["id"], bool(run.ending)
            self._database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
            if is_real:
                self._take_visits(run, fleet, key, folder)

    def _is_taken(self, visit: Visit, key: str) -> bool:
        query = "SELECT 1 FROM visits WHERE host = ? AND at = ? AND key = ?"
        return bool(self._database.execute(query, [visit.host.name, visit.at, key]).fetchone())

    def _take_visits(self, run: Run, fleet: Fleet, key: str, folder: Path) -> None:
        standing, late = load_standing(self._database), []
        noted = from_json((folder / STANDING_FILE).read_text()) if (folder / STANDING_FILE).is_file() else {}
        groups = (each for each in fleet.groups if each["median"] and len(each["values"]) >= _FEWEST_TWINS)
        scatter = {key_of_group(group): group["deviation"] / group["median"] for group in groups}
        visits = [each for each in visits_of(run, fleet) if each.host.records or each.host.problems]
        for visit in (each for each in visits if not self._is_taken(each, key)):
            host = visit.host
            is_whole, known = bool(run.ending or host.verdict), known_host(self._database, host.name)
            visit.known = known_machine(self._database, known, visit.seen).machine
            keep_logbook(self._database, visit, run.sha256 if run.ending else None, is_whole)
            if is_whole:
                standing.clear(visit)
                samples = fleet.measured[host.name] if run.hosts.get(host.name) is host else samples_of(host)
                self._remember(visit, known, key, samples, scatter)
            # What a run that was killed, or is still going, has found so far stands too.
            for failure in failures_of(visit):
                counts = failure["weight"] == "binding" or (is_whole and not (failure["parameters"] or {}).get("drill"))
                if counts and _may_stand(row_key(failure), noted) and not has_ended(self._database, failure):
                    standing.add(failure)
                    late += [visit] * (known.at > visit.at)
        self._clear_by_later_runs(standing, late)
        save_standing(self._database, standing)
        if run.partial and run.ending:
            save_unreached(self._database, [name for name, host in run.hosts.items() if not host.is_finished])
        if run.ending:
            save_peers(self._database, fleet.measured.values(), run.header["started_at"])
            save_twins(self._database, fleet.like_nodes, run.header["started_at"])

    def _clear_by_later_runs(self, standing: Standing, late: list[Visit]) -> None:
        """An old run that is found late must not bring back what has long been cleared."""
        query = "SELECT at, path FROM visits JOIN files USING (key) WHERE host = ? AND at > ?"
        later = {row for visit in late for row in self._database.execute(query, [visit.host.name, visit.at])}
        for path in dict.fromkeys(path for _, path in sorted(later)):
            if (self._home / path / RESULTS).is_file():
                run = self._load(self._home / path)
                for visit in visits_of(run, judge_fleet(run)):
                    standing.clear(visit)

    def _remember(self, visit: Visit, known: Known, key: str, samples: Samples, scatter: dict[GroupKey, float]) -> None:
        host, database, figures = visit.host, self._database, figures_of(samples.sheets)
        verdict = visit.verdict
        kept = packed({"statuses": _statuses(visit), "figures": figures})
        row = host.name, visit.at, key, visit.run, verdict["status"], to_json(verdict["msg"]), kept
        database.execute("INSERT OR REPLACE INTO visits VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        save_loads(database, visit)
        if known.at > visit.at:
            database.execute("UPDATE hosts SET runs = runs + 1 WHERE host = ?", [host.name])
            return
        machine, is_new = _with_statuses(visit), bool(known.machine and not visit.known)
        memories = Memories(database, host, known.machine, machine, is_new)
        percent_of = functools.cache(lambda model: limits_of_host(host, model)[REGRESSION_PERCENT])
        memories.tracks.learn(samples, visit.at, bool(machine and machine["guest"]), percent_of, scatter)
        memories.save(figures)
        save_stays(database, host.name, visit.at, known.machine, machine)
        is_a_drill = any(record["parameters"].get("drill") for record in visit.records)
        shown, runs = known.shown if is_a_drill else key, 1 if is_new else known.runs + 1
        database.execute(
            "INSERT OR REPLACE INTO hosts VALUES (?, ?, ?, ?, ?, ?)",
            [host.name, visit.at, visit.run, runs, shown, packed(machine)],
        )
