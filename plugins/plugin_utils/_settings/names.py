"""The names of this collection's variables, and warnings for variables that look like misspellings of them."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator, Mapping

from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import THRESHOLDS
from .variables import Variables

PREFIX = "gpu_validate_"
NOTIFY = "gpu_notify"  # This variable's value is a secret, which no message may show.
SETTINGS = (
    "level", "probes", "options", "soak_duration", "thresholds", "model_thresholds", "waivers", "baseline", "stagger",
    "batch_size", "reconnect_timeout", "lock_timeout", "site_checks", "shared_storage", "rack",
    "replay_command",
    *(f"internode{end}" for end in ("", "_group", "_address", "_ports")),
)  # fmt: skip
# The role's own tasks keep their results under these names.
REGISTERED = (
    "plan", "job", "outcome", "result", "judged", "rounds", "rounds_listed", "rounds_probe", "rounds_batch", "tally",
)  # fmt: skip
# Ansible keeps only one group's value of a variable. So each group may set these under a name with a suffix of its
# own, such as gpu_validate_waivers_rack7, and the values are joined.
SPLITTABLE_SETTINGS = ("waivers_", "model_thresholds_", "site_checks_", "shared_storage_")
_BY_PREFIX = {
    PREFIX: (*SETTINGS, *THRESHOLDS),
    "gpu_": ("hosts", "fail_hosts", "facts_inventory", "job", "history", "history_of", "history_rebuild"),
    "gpu_report_": ("dir", "label", "templates", "from", "keep"),
    "gpu_runtime_": ("install", "path", "wheelhouse", "cuda", "cublas", "nccl", "command", "hooks"),
    "gpu_evidence_": ("bug_report", "timeout", "max_size", "replace"),
    "gpu_fanout": ("", "_gateways"),
    "gpu_hooks_": ("observe_only",),
    "gpu_patrol_": ("max_nodes", "every"),
    "gpu_repair_": ("steps", "max_nodes", "timeout", "power_cycle_command"),
    "gpu_wheelhouse_": ("path", "python", "arch", "cuda", "nccl"),
    "gpu_gate_": (
        "scheduler", "require_probes", "admit_warn", "host", "node_name", "environment", "timeout", "scontrol",
        "new_node_reason", "kubectl", "taint", "max_held", "release", "review", "reviewed", "reserve_for",
    ),
}  # fmt: skip
KNOWN_NAMES = frozenset([NOTIFY, *(prefix + key for prefix, keys in _BY_PREFIX.items() for key in keys)])
_FACTS = {probe.fact for probe in PROBES.values()}
# For these settings, gpu_<key> is surely meant as gpu_validate_<key>. A gpu_level, by contrast, may be the site's own.
_DISTINCTIVE = (*THRESHOLDS, "probes", "thresholds", "model_thresholds", "waivers", "site_checks", "soak_duration")
# Maps a spelling to the variable that it means: each correct name to itself, and a name with a wrong prefix to the
# correct name, as in gpu_waivers -> gpu_validate_waivers.
_SPELLINGS = (
    {name: name for name in KNOWN_NAMES}
    | {f"gpu_{key}": PREFIX + key for key in _DISTINCTIVE}
    | {PREFIX + name.removeprefix("gpu_"): name for name in KNOWN_NAMES if not name.startswith(PREFIX)}
)
# How alike two names must be, from 0 to 1, for one to count as a typo of the other. At this value gpu_report_form is a
# typo of gpu_report_from, but gpu_runtime_class is no typo of gpu_runtime_cublas.
_TYPO_SIMILARITY = 0.92


def is_our_variable(name: str) -> bool:
    return name.lower() in KNOWN_NAMES or name.lower().startswith(
        tuple(PREFIX + start for start in SPLITTABLE_SETTINGS)
    )


@functools.cache
def intended_name(name: str) -> str | None:
    """Return the name of our variable that `name` is probably a misspelling of, or None."""
    name = name.lower()
    if name in THRESHOLDS:
        return PREFIX + name
    if not name.startswith("gpu"):
        return None
    nearest = difflib.get_close_matches(name, _SPELLINGS, n=1, cutoff=_TYPO_SIMILARITY)
    return _SPELLINGS[nearest[0]] if nearest else None


def _is_deliberate(name: str, intended: str, variables: Variables) -> bool:
    """Whether a variable whose name resembles ours, `intended`, is the site's own variable and no misspelling."""
    ours = list(filter(is_our_variable, variables.names("gpu_")))
    if intended in ours and intended.removeprefix(PREFIX) in THRESHOLDS:  # The real threshold is set as well.
        return True
    # The variable is deliberate if one of our variables refers to it in a template.
    return any(name in str(variables.untemplated(our_name)) for our_name in ours)


def misspelling_warnings(variables: Variables) -> Iterator[str]:
    """Yield a warning for each variable that looks misspelt. It is no error, as the variable may be the site's own.

    Names that start with gpu_validate_ or gpu_gate_ are skipped: those roles refuse a misspelt name themselves.
    """
    for name in variables.names(""):
        if name in KNOWN_NAMES or name.lower().startswith((PREFIX, "gpu_gate_")):
            continue
        if not (intended := intended_name(name)):
            continue
        is_a_fact = name in _FACTS and isinstance(variables.untemplated(name), Mapping)
        if not (is_a_fact or _is_deliberate(name, intended, variables)):
            yield f"{name} has no effect. Did you mean {intended}?"
