"""Reads a host's gpu_gate_* and gpu_patrol_* variables. All bad input is refused here, before any node is loaded."""

from __future__ import annotations

import contextlib
import difflib
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from ...module_utils._core.finding import check_named
from ...module_utils._core.input import (
    BadInput,
    is_unset,
    parse_boolean,
    parse_choice,
    parse_duration,
    parse_list,
    shown,
)
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import all_checks
from .._settings.plan import chosen_probes, parse_probe_name
from .._settings.variables import Variables

PREFIX = "gpu_gate_"
NO_LIMIT = "100%"
DEFAULTS: Json = {
    "scheduler": "none",
    "require_probes": [name for name, probe in PROBES.items() if probe.required_by_gate],
    "admit_warn": True,
    "host": "localhost",
    "node_name": None,
    "environment": {},
    "timeout": "120s",
    "scontrol": "scontrol",
    "new_node_reason": None,
    "kubectl": "kubectl",
    "taint": "fleetcheck.gpu/held",
    "max_held": None,
    "release": True,
    "review": [],
    "reviewed": False,
    "reserve_for": None,
}
# The roles set these variables themselves. They have the prefix, but are not settings.
_REGISTERED = ("plan", "decisions", "batch", "tally", "dropped_host", "dropped_in", "result", "turns")
_MIN_RESERVED_S = 10
# A command whose arguments start with one of these words is run with that program, and not with scontrol.
OTHER_SLURM_PROGRAMS = SACCTMGR, SQUEUE, SACCT = "sacctmgr", "squeue", "sacct"
_TAINT_KEY = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


@dataclass(frozen=True)
class Cluster:
    """How a scheduler is reached. Hosts with the same Cluster are gated together, in one batch."""

    scheduler: str
    host: str
    command: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]
    timeout_s: float

    def invocation(self, arguments: list[str]) -> Json:
        """Return the full command line, environment and timeout of one scheduler command, for `run_batch` to run."""
        command, environment = [*self.command, *arguments], dict(self.environment)
        if arguments and arguments[0] in OTHER_SLURM_PROGRAMS:
            command = [*self._slurm_program(arguments[0]), *arguments[1:]]
            environment["SLURM_TIME_FORMAT"] = "%s"
        return {"command": command, "environment": environment, "timeout_s": self.timeout_s}

    def _slurm_program(self, program: str) -> list[str]:
        """Turn the scontrol command into another program's: `sudo /opt/scontrol` gives `sudo /opt/sacctmgr`."""
        places = [place for place, word in enumerate(self.command) if os.path.basename(word) == "scontrol"]
        place = max(places, default=0)
        return [*self.command[:place], os.path.join(os.path.dirname(self.command[place]), program)]


@dataclass(frozen=True)
class GateSettings:
    """One host's gpu_gate_* and gpu_patrol_* variables."""

    host: str
    node: str  # the host's name in the scheduler
    cluster: Cluster | None
    require_probes: list[str]
    admit_warn: bool
    new_node_reason: str | None
    taint: str
    max_held: str | None
    release: bool
    review: list[str]
    reviewed: bool
    reserve_for_s: float | None
    max_nodes: str
    every_s: float
    load_s: float = 0  # the longest that the host's validation should take
    allow_busy: bool = False  # All of the host's load probes have the option allow_busy.
    trouble: str | None = None  # why the variables could not be read; the other fields then have their defaults


def parse_share(value: object, name: str) -> str | None:
    """Return a number of nodes as a count ("5") or a share of the cluster ("10%"), or None if it is not set."""
    text = "".join(str(value).lower().split())
    if is_unset(value) and text != "none":
        return None
    if text in ("none", "all", "unlimited"):
        return None if value is None else NO_LIMIT
    if re.fullmatch(r"\d{1,9}", text) or (re.fullmatch(r"\d{1,3}(\.\d+)?%", text) and float(text[:-1]) <= 100):
        return text
    raise BadInput(f"{name} is {shown(value)}; give a number of nodes such as 5, a share such as 10%, or all.")


def node_count(share: str, cluster_size: int) -> int:
    """Return how many nodes a count or a share means. It is rounded up, so that "5%" of a small cluster is not 0."""
    return math.ceil(round(float(share[:-1]) * cluster_size / 100, 6)) if share.endswith("%") else int(share)


def _get(variables: Variables, key: str) -> object:
    return variables.get(PREFIX + key, DEFAULTS[key])


def _refuse_misspellings(variables: Variables, warn: Callable[[str], None]) -> None:
    """Refuse near misses of gpu_gate_* names. A misspelt gpu_gate_scheduler would leave unfit nodes in service."""
    for name in variables.names(PREFIX):
        if name.removeprefix(PREFIX) not in (*DEFAULTS, *_REGISTERED):
            if nearest := difflib.get_close_matches(name[len(PREFIX) :].lower(), DEFAULTS, n=1, cutoff=0.7):
                raise BadInput(f"Unknown variable {name}. Did you mean {PREFIX}{nearest[0]}?")
            warn(f"{name} is no setting of fleetcheck.gpu, and has no effect.")


def _required_probes(variables: Variables, warn: Callable[[str], None]) -> list[str]:
    given = _get(variables, "require_probes")
    try:
        required = [] if is_unset(given) else list(dict.fromkeys(map(parse_probe_name, parse_list(given))))
    except BadInput as error:
        raise BadInput(f"In {PREFIX}require_probes: {error}") from None
    planned = {probe.name for probe in chosen_probes(variables)}
    if absent := [name for name in required if name not in planned]:
        warn(f"{PREFIX}require_probes has {', '.join(absent)}, which this validation leaves out. Nodes will be held.")
    return required


def _name(value: object, name: str) -> str:
    if isinstance(value, (bool, list, dict)) or len(str(value).split()) != 1:
        raise BadInput(f"{name} is {shown(value)}, but must be one name.")
    return str(value).strip()


def _new_node_reason(variables: Variables) -> str | None:
    pattern = _get(variables, "new_node_reason")
    try:
        if isinstance(pattern, (bool, list, dict)):
            raise re.error("it is not text")
        return None if is_unset(pattern) else re.compile(str(pattern)).pattern
    except re.error as error:
        raise BadInput(f"{PREFIX}new_node_reason is {shown(pattern)}, not a regular expression: {error}.") from None


def _taint(variables: Variables) -> str:
    key = str(_get(variables, "taint")).strip()
    if not _TAINT_KEY.fullmatch(key):
        raise BadInput(f"{PREFIX}taint is {shown(key)}; give the key alone, such as {DEFAULTS['taint']}.")
    return key


def _review(variables: Variables) -> list[str]:
    """Parse gpu_gate_review into names of checks (pcie.width), of their families (pcie), or "all"."""
    given = _get(variables, "review")
    with contextlib.suppress(BadInput):  # A value that is not a boolean is read as a list below.
        if is_unset(given) or not parse_boolean(given, ""):
            return []
        return ["all"]
    families = (check.partition(".")[0] for check in all_checks())
    known = list(dict.fromkeys(["all", *families, *all_checks()]))
    try:
        names = (name.lower().removesuffix(".*") for name in parse_list(given))
        return [name if check_named(name) else parse_choice(name, "check", known) for name in names]
    except BadInput as error:
        raise BadInput(f"In {PREFIX}review: {error}") from None


def _reserve_for_s(variables: Variables) -> float | None:
    given = _get(variables, "reserve_for")
    seconds = None if is_unset(given) else parse_duration(given, f"{PREFIX}reserve_for")
    if seconds and seconds < _MIN_RESERVED_S:
        raise BadInput(f"{PREFIX}reserve_for is {shown(given)}, too short for any test. A bare number is seconds.")
    return seconds


def read_scheduler(variables: Variables) -> str:
    return parse_choice(_get(variables, "scheduler"), f"{PREFIX}scheduler", ("none", "slurm", "kubernetes"))


def read_node_name(variables: Variables, host: str) -> str:
    return _name(variables.get(f"{PREFIX}node_name", host), f"{PREFIX}node_name")


def read_cluster(variables: Variables, scheduler: str) -> Cluster:
    program = "scontrol" if scheduler == "slurm" else "kubectl"
    environment = variables.mapping(f"{PREFIX}environment")
    return Cluster(
        scheduler=scheduler,
        host=_name(_get(variables, "host"), f"{PREFIX}host"),
        command=tuple(variables.command(PREFIX + program, DEFAULTS[program])),
        environment=tuple(sorted((str(key), str(value)) for key, value in environment.items())),
        timeout_s=parse_duration(_get(variables, "timeout"), f"{PREFIX}timeout"),
    )


def read_gate_settings(variables: Variables, host: str, warn: Callable[[str], None]) -> GateSettings:
    _refuse_misspellings(variables, warn)
    scheduler = read_scheduler(variables)
    cluster = None if scheduler == "none" else read_cluster(variables, scheduler)
    return GateSettings(
        host=host,
        require_probes=_required_probes(variables, warn),
        admit_warn=variables.flag(f"{PREFIX}admit_warn", DEFAULTS["admit_warn"]),
        cluster=cluster,
        node=read_node_name(variables, host) if cluster else host,
        new_node_reason=_new_node_reason(variables),
        taint=_taint(variables),
        max_held=parse_share(_get(variables, "max_held"), f"{PREFIX}max_held"),
        release=variables.flag(f"{PREFIX}release", DEFAULTS["release"]),
        review=_review(variables),
        reviewed=variables.flag(f"{PREFIX}reviewed", DEFAULTS["reviewed"]),
        reserve_for_s=_reserve_for_s(variables),
        max_nodes=parse_share(variables.get("gpu_patrol_max_nodes"), "gpu_patrol_max_nodes") or "5%",
        every_s=parse_duration(variables.get("gpu_patrol_every", "7d"), "gpu_patrol_every", most=366 * 86400),
    )


class _HasSettings(Protocol):
    @property
    def settings(self) -> GateSettings: ...


_Host = TypeVar("_Host", bound=_HasSettings)


def hosts_by_cluster(hosts: Iterable[_Host]) -> dict[Cluster, list[_Host]]:
    """Group the hosts by their scheduler, and leave out the hosts that have none. Raises BadInput."""
    clusters: dict[Cluster, list[_Host]] = {}
    owners: dict[tuple[Cluster, str], str] = {}
    for host in hosts:
        settings = host.settings
        if cluster := settings.cluster:
            clusters.setdefault(cluster, []).append(host)
            # Two hosts must not name the same node, or a host that passed could open the node of a host that failed.
            owner = owners.setdefault((replace(cluster, timeout_s=0), settings.node), settings.host)
            if owner != settings.host:
                raise BadInput(f"{owner} and {settings.host} have the same gpu_gate_node_name, {settings.node}.")
    return clusters
