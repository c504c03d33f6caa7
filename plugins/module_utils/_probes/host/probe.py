"""The host probe: CPUs, memory, storage, the BMC and settings around the GPUs, and the site's own checks.

This file has the probe's options, what the report shows of a host, and when a retest clears a fault.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast, get_args

from ..._core.comparison import Trait, no_drift
from ..._core.event_order import share_a_boot
from ..._core.finding import Finding
from ..._core.input import BadInput, parse_choice, parse_duration, parse_list, shown
from ..._core.panel import Fact, Panel
from ..._core.probe import EVERY_LEVEL, Execution, FleetRules, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import Record
from ..._core.settings import LOOKBACK_ARGUMENT, parse_lookback
from ..._core.threshold import Limits, stated_thresholds
from ..._core.units import GIB, format_bytes, plural
from ..._core.untyped import Json
from ..._hardware.host import uptime_s
from ..._hardware.repair_files import read_unrestored
from . import bmc, bmc_rules, drive_rules, drives, file_systems, shared_storage, system, system_rules
from .drive_rules import EXPECTED_DRIVES, count_drives
from .record import BmcMode, HostMeasurements, HostNode, HostParameters, HostView
from .site_checks import (
    parse_site_checks,
    run_site_check,
    site_finding,
    unfinished_checks,
    with_timeouts_within,
    without_commands,
)
from .system import read_edac, read_processors
from .system_rules import EXPECTED_BIOS, EXPECTED_CPUS, EXPECTED_MEMORY

# These kernel parameters differ from node to node, or repeat the kernel's version.
_NODE_SPECIFIC_PARAMETER = re.compile(
    r"(BOOT_IMAGE|BOOTIF|initrd|root|resume\w*|ip|ifname|hostname|boot|ostree|rd\.(lvm|luks|md)\.\w+|ww\w+|systemd\.machine_id)="
)


def _host_trait(key: str, label: str, value: Callable[[HostNode], object], **more: Any) -> Trait[Record]:
    def values(record: Record) -> list[object]:
        node = cast(HostNode, record["node"])
        return [value(node)] if node["tested"] else []

    return Trait(key, label, values, by_server=True, **more)


def _shared_command_line(node: HostNode) -> str | None:
    """Return the kernel command line, sorted, without the parameters that normally differ between identical nodes."""
    words = (node["kernel_command_line"] or "").split()
    return " ".join(sorted(word for word in words if not _NODE_SPECIFIC_PARAMETER.match(word))) or None


def _memory_gib(node: HostNode) -> int | None:
    return None if node["memory_bytes"] is None else round(node["memory_bytes"] / GIB)


def _drive_count(node: HostNode) -> int | None:
    return None if node["nvme_drives"] is None else count_drives(node["nvme_drives"])


def _bios_version(record: Record) -> dict[str | None, str | None]:
    node = cast(HostNode, record["node"])
    return {"": node["bios_version"]} if node["tested"] else {}


def _firmware_by_drive(record: Record) -> dict[str | None, str | None]:
    node = cast(HostNode, record["node"])
    return {drive["serial"]: drive["firmware"] for drive in node["nvme_drives"] or ()} if node["tested"] else {}


TRAITS = (
    _host_trait("cpus_online", "CPU count", lambda node: node["cpus_online"], threshold=EXPECTED_CPUS),
    _host_trait("host_memory_gib", "host memory in GiB", _memory_gib, threshold=EXPECTED_MEMORY, tolerance=0.01),
    _host_trait("nvswitches", "NVSwitch count", lambda node: node["nvswitches"]),
    _host_trait("nvme_drives", "NVMe drive count", _drive_count, threshold=EXPECTED_DRIVES),
    _host_trait(
        "bios_version", "BIOS", lambda node: node["bios_version"], threshold=EXPECTED_BIOS, versions=_bios_version
    ),
    Trait("nvme_firmware", "NVMe firmware", no_drift, versions=_firmware_by_drive),
    _host_trait("kernel", "kernel", lambda node: node["kernel"]),
    _host_trait("kernel_command_line", "kernel's command line", _shared_command_line),
    _host_trait("chassis_serial", "chassis serial", lambda node: node["chassis_serial"], unique=True),
    _host_trait("board_serial", "board serial", lambda node: node["board_serial"], unique=True),
)


def describe(parameters: HostParameters) -> str:
    count = len(parameters["site_checks"])
    return f"No load, {plural(count, 'site check')}" if count else "No load"


def panels(node: HostNode, _view: HostView) -> Iterator[Panel]:
    if not node["tested"]:
        return
    sockets = [format_bytes(socket["memory_bytes"]) for socket in node["sockets"] if socket["memory_bytes"] is not None]
    yield Fact("CPUs online", node["cpus_online"])
    yield Fact("Host memory", format_bytes(node["memory_bytes"]) if node["memory_bytes"] else None)
    yield Fact("By socket", ", ".join(sockets) if len(sockets) > 1 else None)
    yield Fact("Governor", ", ".join(node["cpu_governors"]) or None)
    yield Fact("IOMMU", node["iommu_mode"])
    yield Fact("NVSwitches", node["nvswitches"] or None)
    yield Fact("Fabric Manager", node["fabric_manager_version"])
    yield Fact("NVMe drives", _drive_count(node) or None)
    sensors = node["bmc"]["sensors"] if node["bmc"] else []
    yield Fact("BMC sensors read", len(sensors) or None)
    working = [folder["path"] for folder in node["shared_storage"] or [] if folder["data_matches"]]
    yield Fact("Shared storage passed", ", ".join(working) or None)
    yield Fact("BIOS", node["bios_version"])
    yield Fact("Chassis serial", node["chassis_serial"])
    yield Fact("Board serial", node["board_serial"])
    yield Fact("Command line", node["kernel_command_line"])
    passed = [check["name"] for check in node["site_checks"] if check["exit_code"] == 0]
    yield Fact("Site checks passed", ", ".join(passed) or None)


def _parse_absolute_paths(given: object, name: str) -> list[str]:
    paths = parse_list(given)
    for path in paths:
        if not path.startswith("/"):
            raise BadInput(f"{name} has {shown(path)}; give paths that start with /.")
    return paths


def _parse_shared_folders(given: object) -> list[str]:
    folders = list(dict.fromkeys(map(os.path.normpath, _parse_absolute_paths(given, "shared_storage"))))
    if len(folders) > shared_storage.MAX_FOLDERS:
        raise BadInput(f"shared_storage has {len(folders):,} folders; the most is {shared_storage.MAX_FOLDERS}.")
    return folders


def _parse_bmc_mode(given: object) -> BmcMode:
    words = {"true": "always", "false": "never"}.get(str(given).lower(), given)
    return cast(BmcMode, parse_choice(words, "bmc", get_args(BmcMode)))


def parse(options: Json) -> HostParameters:
    named = options["file_systems"]
    return {
        "xid_lookback_s": parse_lookback(options["xid_lookback"]),
        "file_systems": None if named is None else _parse_absolute_paths(named, "file_systems"),
        "site_checks": parse_site_checks(options["site_checks"]),
        "shared_storage": _parse_shared_folders(options["shared_storage"]),
        "shared_storage_timeout_s": parse_duration(
            options["shared_storage_timeout"], "shared_storage_timeout", most=600
        ),
        "bmc": _parse_bmc_mode(options["bmc"]),
    }


def _checked_paths(parameters: HostParameters) -> set[str]:
    return set(file_systems.USUAL_PATHS if parameters["file_systems"] is None else parameters["file_systems"])


def _site_check_names(parameters: HostParameters) -> set[str]:
    return {f"site.{check['name']}" for check in parameters["site_checks"]}


def _has_all_shared_folders(newer: HostParameters, older: HostParameters) -> bool:
    return set(newer["shared_storage"]) >= set(older["shared_storage"])


def covers(newer: HostParameters, older: HostParameters) -> bool:
    return (
        newer["xid_lookback_s"] >= older["xid_lookback_s"]
        and _checked_paths(newer) >= _checked_paths(older)
        and _site_check_names(newer) >= _site_check_names(older)
        and _has_all_shared_folders(newer, older)
        and (newer["bmc"] != "never" or older["bmc"] == "never")
    )


def applies_check(newer: HostParameters, older: HostParameters | None, check: str) -> bool:
    """Whether a run with the `newer` parameters applies this check to all that the `older` run applied it to."""
    if check.startswith("site."):
        return check in _site_check_names(newer)
    if check == system_rules.FILE_SYSTEM.name and older:
        return _checked_paths(newer) >= _checked_paths(older)
    if check == shared_storage.SHARED_STORAGE.name:
        return _has_all_shared_folders(newer, older) if older else bool(newer["shared_storage"])
    if check in bmc_rules.CHECKS:
        return newer["bmc"] != "never"
    return True


def _has_rebooted(newer: Record, older: Record) -> bool:
    if "order" not in newer or "order" not in older:
        return False
    return not share_a_boot(newer["order"]["began"], older["order"]["began"])


def tested_again(newer: Record, older: Record, finding: Finding) -> bool:
    """Whether the newer run retested the hardware that the finding names. A vanished part is not a repaired one."""
    now, then = cast(HostNode, newer["node"]), cast(HostNode, older["node"])
    if not now["tested"]:
        return False
    if finding["check"] in drive_rules.CHECKS:
        is_stated = drive_rules.EXPECTED_DRIVES.name in stated_thresholds(
            newer["thresholds"], newer["model_thresholds"]
        )
        return drive_rules.failed_drives_are_back(now["nvme_drives"] or [], then["nvme_drives"] or [], is_stated)
    if finding["check"] in (bmc_rules.FAN.name, bmc_rules.POWER_SUPPLY.name):
        return bmc_rules.failed_parts_are_back(finding["check"], now, then)
    # An uncorrected error in the BMC's log counts until a reboot. Clearing the log or waiting repairs nothing.
    if finding["check"] == bmc_rules.LOG.name:
        return _has_rebooted(newer, older) or (now["uptime_s"] or 0) < (then["uptime_s"] or 0)
    return True


def _deadlines_s(parameters: HostParameters) -> float:
    """Return the sum of the probe's own timeouts, which is the longest that it can wait for other programs."""
    site_checks_s = sum(check["timeout_s"] for check in parameters["site_checks"])
    storage_s = parameters["shared_storage_timeout_s"] if parameters["shared_storage"] else 0
    bmc_s = 0 if parameters["bmc"] == "never" else bmc.TIMEOUT_S
    return site_checks_s + storage_s + bmc_s + drives.SMART_TIMEOUT_S


def measure(context: ProbeContext[HostParameters]) -> Measurements:
    root, parameters = Path(context.settings.host_root), context.parameters
    stop_at = context.settings.site_checks_stop_at
    firmware, mounts = system.read_firmware(root), file_systems.read_mounts(root)
    bus = system.read_bus(root)
    command_line = firmware["kernel_command_line"] or ""
    node: HostMeasurements = {
        **firmware,
        **bus,
        **read_processors(root),
        "machine": context.survey.machine["machine"],
        "uptime_s": uptime_s(root),
        "edac": read_edac(root),
        "shm_bytes": file_systems.shm_bytes(mounts),
        "locked_memory_limit_bytes": system.locked_memory_limit_bytes(root),
        "kernel_module_version": context.survey.machine["kernel_module_version"],
        "fabric_manager_version": system.fabric_manager_version(root) if bus["nvswitches"] else None,
        "shared_storage": shared_storage.try_folders(
            root, parameters["shared_storage"], parameters["shared_storage_timeout_s"], context.check_mode
        ),
        "site_checks": [run_site_check(check, context.check_mode, stop_at) for check in parameters["site_checks"]],
        "file_systems": file_systems.read_file_systems(root, mounts, parameters["file_systems"], command_line),
        "hook_troubles": system.read_hook_troubles(str(root)),
        "unrestored": list(read_unrestored(str(root)).values()),
        "nvme_drives": drives.read_drives(root),
        "bmc": bmc.read_bmc(root, parameters["bmc"], parameters["xid_lookback_s"], context.settings.timeout_s),
    }
    return Measurements({}, {**node, "kernel_log": context.kernel_log(parameters["xid_lookback_s"])})


def judge(node: HostNode, view: HostView, limits: Limits) -> Iterator[Finding | None]:
    if node["tested"]:
        yield from system_rules.judge_hardware(node, view, limits)
        yield from system_rules.judge_setup(node, limits)
        yield from drive_rules.judge(node, limits)
        yield from bmc_rules.judge(node)
        yield from map(shared_storage.judge_folder, node["shared_storage"] or [])
        yield from map(site_finding, view.parameters["site_checks"], node["site_checks"])
        yield unfinished_checks(node["site_checks"])


HOST: Probe[HostParameters] = Probe(
    name="host",
    module="gpu_host",
    loads=False,
    options=Options(
        arguments={
            "xid_lookback": LOOKBACK_ARGUMENT,
            "file_systems": {"type": "list", "elements": "str"},
            "site_checks": {"type": "list", "elements": "dict"},
            "shared_storage": {"type": "list", "elements": "str"},
            "shared_storage_timeout": {"type": "str", "default": "20s"},
            "bmc": {"type": "str", "default": "always"},
        },
        parse=parse,
        levels={
            **EVERY_LEVEL,
            "passive": {"bmc": "if_changed"},
            "prolog": {"bmc": "never"},  # A user's job must not wait for the BMC before it starts.
            "quick": {"bmc": "if_changed"},
        },
        describe=describe,
        joined=("site_checks", "shared_storage"),
        without_secrets=without_commands,
        for_a_deadline=with_timeouts_within,
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda parameters: 0.1 + len(parameters["site_checks"]),
        own_deadlines_s=_deadlines_s,
    ),
    judging=Judging(
        scopes=(Scope("node", HostNode, judge, panels=panels),),
        thresholds=(*system_rules.HARDWARE_THRESHOLDS, *system_rules.SETUP_THRESHOLDS, drive_rules.EXPECTED_DRIVES),
        needs_kernel_log=True,
    ),
    fleet_rules=FleetRules(traits=TRAITS),
    retest=Retest(
        covers=covers,
        tested_again=tested_again,
        applies_check=applies_check,
    ),
)
