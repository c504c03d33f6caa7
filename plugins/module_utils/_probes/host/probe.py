"""The host probe: CPUs, memory, disks and settings around the GPUs, and the site's own checks."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..._core.bench import Bench, Measured
from ..._core.finding import Finding
from ..._core.input import BadInput, parse_list, shown
from ..._core.probe import EVERY_LEVEL, Probe, Scope
from ..._core.settings import LOOKBACK_ARGUMENT, parse_lookback
from ..._core.threshold import Limits
from ..._core.untyped import Json
from ..._hardware.host import uptime_s
from . import display, hardware_rules, setup_rules, storage, system
from .processors import read_edac, read_processors
from .record import HostMeasurements, HostNode, HostParameters, HostView
from .site_checks import parse_site_checks, run_site_check, site_finding


def parse(options: Json) -> HostParameters:
    paths = None if options["file_systems"] is None else parse_list(options["file_systems"])
    for path in paths or ():
        if not path.startswith("/"):
            raise BadInput(f"file_systems has {shown(path)}; give paths that start with /.")
    return {
        "xid_lookback_s": parse_lookback(options["xid_lookback"]),
        "file_systems": paths,
        "site_checks": parse_site_checks(options["site_checks"]),
    }


def _paths(parameters: HostParameters) -> set[str]:
    return set(storage.USUAL_PATHS if parameters["file_systems"] is None else parameters["file_systems"])


def _site_checks(parameters: HostParameters) -> set[str]:
    return {f"site.{check['name']}" for check in parameters["site_checks"]}


def covers(newer: HostParameters, older: HostParameters) -> bool:
    longer = newer["xid_lookback_s"] >= older["xid_lookback_s"]
    return longer and _paths(newer) >= _paths(older) and _site_checks(newer) >= _site_checks(older)


def applies_check(newer: HostParameters, older: HostParameters | None, check: str) -> bool:
    if check.startswith("site."):
        return check in _site_checks(newer)
    if check == setup_rules.FILE_SYSTEM.name and older:
        return _paths(newer) >= _paths(older)
    return True


def measure(bench: Bench[HostParameters]) -> Measured:
    root, parameters = Path(bench.settings.host_root), bench.parameters
    firmware, mounts = system.read_firmware(root), storage.read_mounts(root)
    bus = system.read_bus(root)
    command_line = firmware["kernel_command_line"] or ""
    node: HostMeasurements = {
        **firmware,
        **bus,
        **read_processors(root),
        "machine": bench.survey.machine["machine"],
        "uptime_s": uptime_s(root),
        "edac": read_edac(root),
        "shm_bytes": storage.shm_bytes(mounts),
        "locked_memory_limit_bytes": system.locked_memory_limit_bytes(root),
        "kernel_module_version": bench.survey.machine["kernel_module_version"],
        "fabric_manager_version": system.fabric_manager_version(root) if bus["nvswitches"] else None,
        "site_checks": [run_site_check(check, bench.check_mode) for check in parameters["site_checks"]],
        "file_systems": storage.read_file_systems(root, mounts, parameters["file_systems"], command_line),
    }
    return Measured({}, {**node, "kernel_log": bench.kernel_log(parameters["xid_lookback_s"])})


def judge(node: HostNode, view: HostView, limits: Limits) -> Iterator[Finding | None]:
    if node["tested"]:
        yield from hardware_rules.judge(node, view, limits)
        yield from setup_rules.judge(node, limits)
        yield from map(site_finding, view.parameters["site_checks"], node["site_checks"])


HOST: Probe[HostParameters] = Probe(
    name="host",
    module="gpu_host",
    levels=EVERY_LEVEL,
    loads=False,
    arguments={
        "xid_lookback": LOOKBACK_ARGUMENT,
        "file_systems": {"type": "list", "elements": "str"},
        "site_checks": {"type": "list", "elements": "dict"},
    },
    joined_options=("site_checks",),
    parse=parse,
    describe=display.describe,
    work_s=lambda parameters: 0.1 + len(parameters["site_checks"]),
    own_deadlines_s=lambda parameters: sum(check["timeout_s"] for check in parameters["site_checks"]),
    covers=covers,
    applies_check=applies_check,
    measure=measure,
    thresholds=(*hardware_rules.THRESHOLDS, *setup_rules.THRESHOLDS),
    traits=display.TRAITS,
    scopes=(Scope("node", HostNode, judge, panels=display.panels),),
    needs_kernel_log=True,
)
