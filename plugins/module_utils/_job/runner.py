"""The detached job: set the node up, then run every probe of its plan, one after another."""

from __future__ import annotations

import contextlib
import signal
import time
from pathlib import Path

from .._catalog import PROBES
from .._findings import Json
from .._input import BadInput
from .._node.survey import Survey, take_survey
from .._problems import CANCELLED, CRASHED, HUNG, INVALID, LOST, Problem, problem
from .._run import Attempt
from .._runtime.build import ensure
from .._runtime.locate import find_python
from .._settings import Settings
from .._worker import processes
from .._worker.lock import node_lock
from .._xids import lost_gpus
from .folder import JobFolder


def _stop_if_asked() -> None:
    if reason := processes.stop_reason():
        raise Problem(CANCELLED, reason)


def _set_aside_the_sick(survey: Survey, record: Json) -> None:
    """A GPU that is lost or hung is not loaded again."""
    log = record["node"]["kernel_log"]
    fell_off = problem(LOST, "The kernel log says that the GPU fell off the bus.")
    sick = dict.fromkeys(lost_gpus(log) if log else (), fell_off)
    for gpu in record["gpus"]:
        if gpu["problem"] and gpu["problem"]["check"] in (LOST.name, HUNG.name):
            sick[gpu["pci_address"]] = gpu["problem"]
    for gpu in survey.gpus:
        gpu["problem"] = gpu["problem"] or sick.get(gpu["pci_address"])


class _Job:
    def __init__(self, folder: JobFolder) -> None:
        self._folder, self._plan = folder, folder.plan()
        self._python: str | None = None
        self._surveys: dict[tuple[str, str], Survey] = {}
        self._lock = contextlib.ExitStack()
        self._has_lock = False
        self._locked_out: Json | None = None

    def run(self) -> None:
        if self._plan["runtime"]["install"]:
            self._set_up()
        start_at = time.monotonic() + self._plan["delay_s"]
        while time.monotonic() < start_at:
            _stop_if_asked()
            time.sleep(0.1)
        with self._lock:
            for name, options in self._plan["probes"].items():
                _stop_if_asked()
                self._folder.add("record", record=self._probe(name, options))

    def _set_up(self) -> None:
        wanted = {key: self._plan["runtime"][key] for key in ("path", "wheelhouse", "cuda", "with_cublas")}
        runtime = ensure(**wanted, host_root=self._plan["host_root"], check_mode=self._plan["check_mode"])
        self._python = runtime["python"]
        self._folder.add("runtime", runtime=runtime)

    def _survey(self, attempt: Attempt) -> Survey:
        """One survey serves all probes. Health, whose reader asks the most, always comes first."""
        settings = attempt.settings
        key = (settings.interpreter, settings.host_root)
        if key not in self._surveys:
            self._surveys[key] = take_survey(*key, settings.timeout_s, attempt.probe.reader)
            self._folder.add("info", info=self._surveys[key].info())
        return self._surveys[key]

    def _take_lock(self, host_root: str) -> None:
        if not (self._has_lock or self._locked_out):
            try:
                self._lock.enter_context(node_lock(host_root, self._plan["lock_wait_s"]))
                self._has_lock = True
            except Problem as why:
                self._locked_out = why.saved()

    def _probe(self, name: str, options: Json) -> Json:
        settings = Settings.parse(options)
        settings.python = settings.python or self._python or find_python(self._plan["runtime"]["path"])
        settings.model_thresholds = self._plan["model_thresholds"]
        attempt = Attempt(PROBES[name], PROBES[name].parameters(options), settings)
        survey = None
        try:
            settings.check_paths()
            survey = self._survey(attempt)
            if self._plan["allow_cpu"] and name != "memtest" and not (survey.gpus or survey.node["pci_count"]):
                return attempt.skipped("it needs an NVIDIA GPU, and this machine has none")
            if attempt.probe.loads:
                if self._plan["check_mode"]:
                    return attempt.skipped("check mode")
                self._take_lock(settings.host_root)
                if self._locked_out:
                    return attempt.prevented(self._locked_out, survey)
            record = attempt.measured(survey)
            _set_aside_the_sick(survey, record)
            return record
        except BadInput as error:
            return attempt.prevented(problem(INVALID, str(error)), survey)
        except Exception as error:  # One probe's failure must not stop the others.
            return attempt.prevented(problem(CRASHED, f"{type(error).__name__}: {error}"), survey)


def main(path: str) -> None:
    processes.accept_stop_requests()
    folder = JobFolder(Path(path))
    signal.alarm(int(folder.plan()["deadline_s"]))
    try:
        _Job(folder).run()
    except Problem as why:
        folder.add("problem", problem=why.saved())
    except Exception as error:
        folder.add("problem", problem=problem(CRASHED, f"The job failed. {type(error).__name__}: {error}"))
    folder.add("done")
    folder.code.unlink()
