"""Runs one probe on this node and returns its judged record."""

from __future__ import annotations

import time

from ._findings import Json
from ._judge import judge_record
from ._node.kernel_log import LogWatch
from ._node.survey import Survey, take_survey
from ._probe import Bench, Probe, entry
from ._problems import Problem
from ._settings import Settings
from ._worker.lock import WAIT_S, node_lock

SCHEMA = 1


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Attempt:
    """One probe's go at the node. It ends in exactly one of measured, skipped and prevented."""

    def __init__(self, probe: Probe, parameters: Json, settings: Settings) -> None:
        self.probe, self.parameters, self.settings = probe, parameters, settings
        self._started_at, self._started = utc_now(), time.monotonic()

    def measured(self, survey: Survey) -> Json:
        """Raises BadInput before any load if an option does not fit the node. The caller holds the node's lock."""
        selected = survey.select(self.settings.gpus)
        bench = Bench(self.settings, self.parameters, survey, selected, self.probe.work_s(self.parameters))
        watch = LogWatch(self.settings.kernel_log, self.settings.host_root) if self.probe.loads and selected else None
        found = self.probe.measure(bench)
        covered = {gpu["pci_address"] for gpu in found.gpus}
        node = {
            "problem": survey.problem,
            "unselected": [gpu["pci_address"] for gpu in survey.gpus if gpu["pci_address"] not in covered],
            "kernel_log": watch.news() if watch else None,
        }
        return self._record(survey, found.gpus, node | found.node)

    def skipped(self, why: str, survey: Survey | None = None) -> Json:
        return self._record(survey, [], {"skipped": why})

    def prevented(self, problem: Json, survey: Survey | None = None) -> Json:
        return self._record(survey, [entry(gpu) for gpu in survey.gpus] if survey else [], {"problem": problem})

    def _record(self, survey: Survey | None, gpus: list[Json], node: Json) -> Json:
        info = survey.info() if survey else {}
        keys = self.probe.measurements + (("shared", "ecc") if self.probe.loads else ())
        record = {
            "schema": SCHEMA,
            "probe": self.probe.name,
            "status": None,
            "started_at": self._started_at,
            "duration_s": round(time.monotonic() - self._started, 2),
            "parameters": self.parameters,
            "findings": [],
            "node": {
                **{key: info.get(key) for key in ("model", "driver_version", "cuda_version", "confidential_computing")},
                "gpu_count": len(survey.gpus) if survey else None,
                "problem": None,
                "skipped": None,
                "unselected": [],
                "kernel_log": None,
                **node,
            },
            "gpus": [gpu | {key: None for key in keys if key not in gpu} for gpu in gpus],
        }
        return judge_record(self.probe, record, self.settings.thresholds, self.settings.model_thresholds)


def run_probe(probe: Probe, options: Json, check_mode: bool = False) -> Json:
    """The facts that the probe yields, by name. Raises BadInput."""
    settings = Settings.parse(options)
    attempt = Attempt(probe, probe.parameters(options), settings)
    settings.check_paths()
    if probe.loads and check_mode:
        return {probe.fact: attempt.skipped("check mode")}
    survey = take_survey(settings.interpreter, settings.host_root, settings.timeout_s, probe.reader)
    if not probe.loads:
        return {probe.fact: attempt.measured(survey), "gpu_info": survey.info()}
    survey.select(settings.gpus)  # An unknown GPU is refused now, not after waiting for the lock.
    try:
        with node_lock(settings.host_root, min(settings.timeout_s or WAIT_S, WAIT_S)):
            return {probe.fact: attempt.measured(survey)}
    except Problem as problem:
        return {probe.fact: attempt.prevented(problem.saved(), survey)}
