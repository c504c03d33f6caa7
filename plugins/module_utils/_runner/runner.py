"""Runs probes on a node: lists its GPUs, locks out other load tests, measures, judges, and writes the journal."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.info import GpuInfo, Survey, all_amd, is_amd
from .._core.input import BadInput
from .._core.probe import Probe
from .._core.probe_context import ProbeContext
from .._core.problem import BUSY, CRASHED, HUNG, INVALID, LOST, Problem, SavedProblem, problem
from .._core.record import CHECK_MODE, NEEDS_CUDA, P, Record, loaded_entries
from .._core.settings import Settings
from .._core.task import Task
from .._core.untyped import Json
from .._hardware.kernel_log.reader import LogWatch, read_log
from .._hardware.pci.sysfs import has_only_amd_gpus, nvidia_gpus
from .._probes.declarations import parse_settings
from .._rules.xids import lost_gpus
from .._worker.claim import expect_idle
from .._worker.lock import WAIT_S, node_lock
from .journal import JournalSource
from .journal_entries import JournaledRun
from .prestart import WorkerPools, gpus_to_expect, workers_to_prestart
from .probe_run import ProbeRun
from .survey import SURVEY_TIMEOUT_S, survey_without_the_driver, take_survey


class Runner(contextlib.ExitStack):
    """Runs probes one after another.

    They share one listing of the GPUs (the survey). From the first load probe on, a lock keeps other load tests out.
    """

    def __init__(
        self,
        probes: Sequence[Probe[Any]] = (),
        *,
        check_mode: bool = False,
        lock_wait_s: float = WAIT_S,
        allow_cpu: bool = False,
        on_survey: Callable[[Survey], None] = lambda _survey: None,
        pools: WorkerPools | None = None,
        lock_only: Sequence[str] | None = None,
        whole_node: bool = False,
        source: JournalSource | None = None,
    ) -> None:
        """`probes` are all that will be run, in order, so that their workers can be prestarted.

        allow_cpu: on a machine with no GPU, skip the probes that need one.
        lock_only: lock just the selected GPUs, and not the whole node.
        whole_node: load no GPU if any GPU is in use.
        source: write the results to the node's journal, as coming from this source.
        """
        super().__init__()
        self._probes, self._on_survey = probes, on_survey
        self._check_mode, self._lock_wait_s, self._allow_cpu = check_mode, lock_wait_s, allow_cpu
        self._surveys: dict[tuple[str | None, str], Survey] = {}
        self.pools = self.enter_context(pools or WorkerPools())
        self._read_log = functools.cache(read_log)
        self._has_lock, self._lock_only = False, lock_only
        self._source = None if check_mode else source
        self._locked_out: SavedProblem | None = None
        self._whole_node, self._has_looked_for_users = whole_node, False
        self._in_use: SavedProblem | None = None

    def survey(self, settings: Settings) -> Survey:
        """Return the node's GPUs. The driver is asked only the first time. Raises BadInput for a wrong path."""
        key = settings.python, settings.host_root
        if key not in self._surveys:
            settings.check_paths()
            pool = self.pools.pool_for(settings)
            # Start the first load probe's workers now, so that they get ready while the GPUs are being listed.
            if not (self._surveys or self._check_mode or has_only_amd_gpus(settings.host_root)):
                pool.prestart(workers_to_prestart(self._probes, len(self._lock_only or ()) or gpus_to_expect(settings)))
            self._surveys[key] = take_survey(pool, settings.host_root, settings.timeout_s, self._probes)
            self._on_survey(self._surveys[key])
        return self._surveys[key]

    def _earlier_survey(self, settings: Settings) -> Survey | None:
        return next((survey for (_python, root), survey in self._surveys.items() if root == settings.host_root), None)

    def run(self, probe: Probe[P], parameters: P, settings: Settings) -> Record:
        """Run the probe and return its record. Raises BadInput, before any load, if an option does not fit the node."""
        return self._journaled(ProbeRun(probe, parameters, settings), self._run)

    def run_or_explain(self, probe: Probe[P], parameters: P, settings: Settings) -> Record:
        """Like `run`, but put any error into the record and do not raise it, so that the next probes still run."""
        return self._journaled(ProbeRun(probe, parameters, settings), self._run_or_explain)

    def _journaled(self, probe_run: ProbeRun[Any], run: Callable[[ProbeRun[Any], JournaledRun], Record]) -> Record:
        settings = probe_run.settings
        with JournaledRun(probe_run.probe, probe_run.parameters, settings.host_root, self._source) as journaled:
            record = run(probe_run, journaled)
            survey = self._earlier_survey(settings)
            return journaled.finish(record, survey.info() if survey else None)

    def _run_or_explain(self, probe_run: ProbeRun[Any], journaled: JournaledRun) -> Record:
        survey = None
        try:
            if probe_run.probe.uses_gpus or not self._surveys:
                survey = self.survey(probe_run.settings)
            return self._run(probe_run, journaled)
        except BadInput as error:
            return probe_run.prevented(problem(INVALID, str(error)), survey)
        except Exception as error:
            return probe_run.prevented(problem(CRASHED, f"{type(error).__name__}: {error}"), survey)

    def _run(self, probe_run: ProbeRun[Any], journaled: JournaledRun) -> Record:
        probe, settings = probe_run.probe, probe_run.settings
        settings.check_paths()
        needs_a_gpu = probe.uses_gpus and not probe.execution.needs_no_gpu
        if self._allow_cpu and needs_a_gpu and not self.survey(settings).has_gpu:
            return probe_run.skipped("it needs an NVIDIA GPU, and this machine has none")
        if probe.execution.needs_cuda and has_only_amd_gpus(settings.host_root):
            return probe_run.not_applicable(NEEDS_CUDA)
        if probe.execution.needs_two_gpus and self._has_one_gpu(settings):
            return probe_run.not_applicable("the node has one GPU")
        if probe.loads and self._check_mode:
            return probe_run.skipped(CHECK_MODE)
        if probe.uses_gpus:
            survey = self.survey(settings)
            named = survey.select(settings.gpus)
            if why_not := _why_too_few_gpus_apply(probe, survey, named):
                return probe_run.not_applicable(why_not)
            selected = list(filter(probe.applies_to, named))
        else:
            survey = self._earlier_survey(settings) or survey_without_the_driver(settings.host_root)
            selected = []
        if probe.loads and (locked_out := self._take_lock(settings, survey, selected)):
            return probe_run.prevented(locked_out, survey)
        needs_an_idle_node = probe.loads and self._whole_node and not settings.allow_busy
        if needs_an_idle_node and (in_use := self._why_in_use(settings, survey)):
            return probe_run.prevented(in_use, survey)
        if probe.loads and (loadable := [gpu for gpu in selected if _can_be_loaded(gpu)]):
            journaled.note_the_start(loadable, survey.info())
        try:
            record = self._measure(probe_run, survey, selected)
        except Problem as why:
            return probe_run.prevented(why.saved(), survey)
        _mark_lost_and_hung_gpus(survey, record)
        if needs_an_idle_node:  # Another process may have started to use a GPU since the first load probe.
            self._in_use = _first_busy(entry["problem"] for entry in loaded_entries(record["gpus"]))
        return record

    def _why_in_use(self, settings: Settings, survey: Survey) -> SavedProblem | None:
        """Return an error if another process uses a GPU. The driver is asked once: later it would list our workers."""
        gpus = [gpu for gpu in survey.gpus if gpu["uuid"] and not gpu["problem"]]
        if gpus and not self._has_looked_for_users:
            self._has_looked_for_users = True
            task = Task(expect_idle, {"gpus": gpus, "host_root": settings.host_root}, worker_kind="reader")
            (outcome,) = self.pools.run(settings, [task], settings.timeout_s or SURVEY_TIMEOUT_S)
            self._in_use = _first_busy([outcome.problem])
        return self._in_use

    def _has_one_gpu(self, settings: Settings) -> bool:
        """Return whether the node has exactly one GPU. If the PCI bus shows one, no worker is started to ask NVML."""
        if (settings.python, settings.host_root) not in self._surveys and len(nvidia_gpus(settings.host_root)) == 1:
            return True
        return len(self.survey(settings).gpus) == 1

    def _measure(self, probe_run: ProbeRun[Any], survey: Survey, selected: list[GpuInfo]) -> Record:
        probe, parameters, settings = probe_run.probe, probe_run.parameters, probe_run.settings
        coming = self._probes[self._probes.index(probe) + 1 :] if probe in self._probes else ()
        spares = workers_to_prestart(coming, sum(not is_amd(gpu) for gpu in selected), previous=probe)
        context = ProbeContext(
            settings,
            parameters,
            survey,
            selected,
            work_s=probe.execution.work_s(parameters),
            run_with_deadline=functools.partial(self.pools.run, settings, spares_after=spares),
            kernel_log=functools.partial(self._read_log, settings.kernel_log, settings.host_root),
            check_mode=self._check_mode,
            worker_kind=probe.execution.worker_kind,
        )
        watch = LogWatch(settings.kernel_log, settings.host_root) if probe.loads and selected else None
        found = probe.execution.measure(context)
        return probe_run.measured(survey, selected, found, watch.new_errors() if watch else None)

    def _take_lock(self, settings: Settings, survey: Survey, selected: list[GpuInfo]) -> SavedProblem | None:
        """Lock the node against other load tests, or return why that failed. After a timeout, do not wait again."""
        if not (self._has_lock or self._locked_out):
            only = [name for gpu in selected for name in _names_to_lock(survey, gpu, settings.gpus)]
            try:
                self.enter_context(node_lock(settings.host_root, self._lock_wait_s, only if self._lock_only else None))
                self.callback(self.pools.close)  # End the workers before the lock is released.
                self._has_lock = True
            except Problem as why:
                self._locked_out = why.saved()
        return self._locked_out


def _why_too_few_gpus_apply(probe: Probe[Any], survey: Survey, named: list[GpuInfo]) -> str | None:
    """Return why the probe applies to none of the named GPUs, or to only one of the node's where it needs two."""
    applies_to_none = named and not any(map(probe.applies_to, named))
    applies_to_one_of_many = len(survey.gpus) > 1 and sum(map(probe.applies_to, survey.gpus)) == 1
    if applies_to_none or (probe.execution.needs_two_gpus and applies_to_one_of_many):
        return NEEDS_CUDA if all_amd(named) else "it needs whole GPUs, and MIG is on"
    return None


def _can_be_loaded(gpu: GpuInfo) -> bool:
    return not gpu["problem"] and bool(gpu["instances"] or not gpu["mig_enabled"])


def _names_to_lock(survey: Survey, gpu: GpuInfo, wanted: Sequence[str]) -> list[str]:
    """A prolog on some of a GPU's MIG instances must not hold up the prologs on its others."""
    if survey.is_partly_selected(gpu, wanted):
        return [instance["id"] for instance in survey.select_instances(gpu, wanted)]
    return [gpu["pci_address"]] if gpu["pci_address"] else []


def _first_busy(problems: Iterable[SavedProblem | None]) -> SavedProblem | None:
    return next((each for each in problems if each and each["check"] == BUSY.name), None)


def _mark_lost_and_hung_gpus(survey: Survey, record: Record) -> None:
    """Mark each GPU that fell off the bus or hung during this probe, so that later probes do not load it."""
    log = record["node"]["kernel_log"]
    fell_off = problem(LOST, "The kernel log says that the GPU fell off the bus.")
    problems: dict[str | None, SavedProblem] = dict.fromkeys(lost_gpus(log) if log else (), fell_off)
    for entry in loaded_entries(record["gpus"]):
        if entry["problem"] and entry["problem"]["check"] in (LOST.name, HUNG.name):
            problems[entry["pci_address"]] = entry["problem"]
    for gpu in survey.gpus:
        gpu["problem"] = gpu["problem"] or problems.get(gpu["pci_address"])


def run_probe(probe: Probe[Any], options: Json, check_mode: bool = False, source: JournalSource | None = None) -> Json:
    """Run a single probe, as its module does, and return its facts by name. Raises BadInput for a wrong option."""
    settings, parameters, facts = parse_settings(options), probe.parameters(options), {}

    def note(survey: Survey) -> None:
        if not probe.loads:
            facts["gpu_info"] = survey.info()

    wait_s = min(settings.timeout_s or WAIT_S, WAIT_S)
    with Runner([probe], check_mode=check_mode, lock_wait_s=wait_s, on_survey=note, source=source) as runner:
        return {probe.fact: runner.run(probe, parameters, settings), **facts}
