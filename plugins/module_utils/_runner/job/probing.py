"""Runs each probe of a plan. The playbooks' probe job and the command fleetcheck-gpu both use this."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from ..._core import processes
from ..._core.record import Record
from ..._probes.catalog import PROBES
from ..._probes.declarations import parse_settings
from ..journal import LOAD_DONE, Journal, JournalSource, read_excerpt
from ..prestart import WorkerPools, in_running_order
from ..runner import Runner
from .plan import JobPlan


def _tested_every_gpu(record: Record) -> bool:
    node, gpus = record["node"], record["gpus"]
    if node.get("not_applicable"):
        return True
    return bool(gpus) and all(gpu["tested"] for gpu in gpus) and not node["unselected"]


def run_probes(
    plan: JobPlan, add_event: Callable[..., None], python: str | None, pools: WorkerPools, cleanup: contextlib.ExitStack
) -> None:
    """Run the plan's probes, and report each result by calling `add_event(kind, **content)`.

    `python` is the workers' interpreter, unless a probe's options name another.
    """
    probes = in_running_order(PROBES[name] for name in plan["probes"])
    runner = Runner(
        probes,
        check_mode=plan["check_mode"],
        lock_wait_s=plan["lock_wait_s"],
        allow_cpu=plan["allow_cpu"],
        on_survey=lambda survey: add_event("info", info=survey.info()),
        pools=pools,
        lock_only=plan.get("lock_only"),
        whole_node=plan.get("whole_node", False),
        source=JournalSource(validation=plan["validation"], run=plan["run_id"], level=plan["level"]),
    )
    cleanup.enter_context(runner)
    # Read the journal before probing: a probe that passes removes its earlier failure from the journal, and the
    # controller must still hear of that failure.
    if (excerpt := read_excerpt(plan["host_root"], plan["validation"]))["entries"]:
        add_event("journal", journal=excerpt)
    load_records = []
    for probe in probes:
        processes.stop_if_asked()
        options = plan["probes"][probe.name]
        settings = parse_settings(options)
        settings = replace(settings, python=settings.python or python, model_thresholds=plan["model_thresholds"])
        settings.site_checks_stop_at = plan.get("site_checks_stop_at", settings.site_checks_stop_at)
        record = runner.run_or_explain(probe, probe.parameters(options), settings)
        add_event("record", record=record)
        if probe.loads and probe.tests_gpus:
            load_records.append(record)
    if plan.get("counts_as_a_load") and load_records and all(map(_tested_every_gpu, load_records)):
        Journal(plan["host_root"]).mark(LOAD_DONE)
