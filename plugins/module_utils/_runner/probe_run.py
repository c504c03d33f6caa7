"""Puts a probe's record together."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Generic, cast

from .._core.entries import untested_entries
from .._core.info import GpuInfo, Survey
from .._core.log_events import KernelLog
from .._core.probe import Probe
from .._core.probe_context import Measurements
from .._core.problem import SavedProblem
from .._core.record import RECORD_SCHEMA, Entry, JudgedNode, NodeEntry, P, Record, subject_of, with_entries
from .._core.settings import Settings
from .._core.subject import Kind
from .._core.units import utc_now
from .._core.untyped import Json
from .._rules.judge import judge_record


class ProbeRun(Generic[P]):
    """Builds the record of one run of one probe, whether the probe measured, was skipped or could not run."""

    def __init__(self, probe: Probe[P], parameters: P, settings: Settings) -> None:
        self.probe, self.parameters, self.settings = probe, parameters, settings
        self._started_at, self._started = utc_now(), time.monotonic()

    def measured(self, survey: Survey, selected: list[GpuInfo], found: Measurements, log: KernelLog | None) -> Record:
        node: Json = {"kernel_log": log}
        if self.probe.uses_gpus:
            covered = {gpu["pci_address"] for gpu in selected}
            if self.probe.tests_gpus:  # The probe may have tested fewer GPUs than the option `gpus` selected.
                covered = {subject_of("gpu", gpu)["id"] for gpu in found.entries.get("gpu", ())}
            if self.probe.loads:
                in_part = (gpu for gpu in selected if survey.is_partly_selected(gpu, self.settings.gpus))
                covered -= {gpu["pci_address"] for gpu in in_part}
            node["problem"] = survey.problem
            node["unselected"] = [gpu["pci_address"] for gpu in survey.gpus if gpu["pci_address"] not in covered]
        return self._record(survey, found.entries, {**node, **found.node})

    def skipped(self, why: str) -> Record:
        return self._record(None, {}, {"skipped": why})

    def not_applicable(self, why: str) -> Record:
        return self._record(None, {}, {"not_applicable": why})

    def prevented(self, why: SavedProblem, survey: Survey | None) -> Record:
        return self._record(survey, {"gpu": untested_entries(survey.gpus if survey else [])}, {"problem": why})

    def _record(self, survey: Survey | None, entries: Mapping[Kind, Sequence[Entry]], about_node: Json) -> Record:
        record: Record = {
            "schema": RECORD_SCHEMA,
            "probe": self.probe.name,
            "status": "error",
            "started_at": self._started_at,
            "duration_s": round(time.monotonic() - self._started, 2),
            "parameters": self.probe.options.without_secrets(cast(Json, self.parameters)),
            "thresholds": {},
            "model_thresholds": {},
            "findings": [],
            "node": cast(NodeEntry, {**_node_entry(survey), **about_node}),
            "gpus": [],
        }
        vendors = {gpu["pci_address"]: gpu["vendor"] for gpu in survey.gpus} if survey else {}
        for scope in self.probe.judging.scopes:
            found = [_with_subject_keys(record["node"])] if scope.kind == "node" else entries.get(scope.kind, ())
            whole = [_with_every_key(cast(Json, entry), scope.measurements) for entry in found]
            record = with_entries(record, scope.kind, cast("list[Entry]", whole))
        for gpu in record["gpus"]:
            gpu["vendor"] = vendors.get(gpu["pci_address"])
        return judge_record(self.probe, record, self.settings.thresholds, self.settings.model_thresholds)


def _with_every_key(entry: Json, keys: list[str]) -> Json:
    """Set each missing measurement to None, so that the checks can read any key without a KeyError."""
    entry = {**entry, **{key: None for key in keys if key not in entry}}
    if "mig" in entry:
        entry["mig"] = {
            **entry["mig"],
            "instances": [_with_every_key(each, keys) for each in entry["mig"]["instances"]],
        }
    return entry


def _node_entry(survey: Survey | None) -> NodeEntry:
    info = survey.info() if survey and survey.asked_the_driver else None
    return {
        "model": info["model"] if info else None,
        "driver_version": info["driver_version"] if info else None,
        "cuda_version": info["cuda_version"] if info else None,
        "confidential_computing": info["confidential_computing"] if info else None,
        "gpu_count": len(info["gpus"]) if info else None,
        "problem": None,
        "skipped": None,
        "unselected": [],
        "kernel_log": None,
    }


def _with_subject_keys(node: NodeEntry) -> JudgedNode:
    tested = not (node["problem"] or node["skipped"])
    return {**node, "name": node["model"], "status": None, "tested": tested, "bounds": {}}
