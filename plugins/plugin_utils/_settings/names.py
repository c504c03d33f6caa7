"""The names of this collection's variables, and a warning for a variable that nearly has one."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator, Mapping

from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import THRESHOLDS
from .variables import Variables

PREFIX = "gpu_validate_"
NOTIFY = "gpu_notify"  # Its value is a secret, which no message may show.
SETTINGS = (
    "level", "probes", "options", "soak_duration", "thresholds", "model_thresholds", "waivers", "baseline", "stagger",
    "batch_size", "reconnect_timeout", "lock_timeout", "site_checks", "shared_storage", "rack",
    *(f"internode{end}" for end in ("", "_group", "_address", "_ports")),
)  # fmt: skip
# Ansible keeps only one group's value of a variable, so these may also be split over names with a suffix.
SPLITTABLE_SETTINGS = ("waivers_", "model_thresholds_", "site_checks_", "shared_storage_")
_BY_PREFIX = {
    PREFIX: (*SETTINGS, *THRESHOLDS),
    "gpu_": ("hosts", "fail_hosts", "facts_inventory", "cancel_run", "history", "history_of", "history_rebuild"),
    "gpu_report_": ("dir", "label", "templates", "from", "keep"),
    "gpu_runtime_": ("install", "path", "wheelhouse", "cuda", "cublas", "nccl", "command", "hooks"),
    "gpu_evidence_": ("bug_report", "timeout", "max_size", "replace"),
    "gpu_hooks_": ("observe_only",),
    "gpu_patrol_": ("max_nodes", "every"),
    "gpu_wheelhouse_": ("path", "python", "arch", "cuda", "nccl"),
    "gpu_gate_": (
        "scheduler", "require_probes", "admit_warn", "host", "node_name", "environment", "timeout", "scontrol",
        "new_node_reason", "kubectl", "taint", "max_held", "release", "review", "reviewed", "reserve_for",
    ),
}  # fmt: skip
KNOWN_NAMES = frozenset([NOTIFY, *(prefix + key for prefix, keys in _BY_PREFIX.items() for key in keys)])
_FACTS = {probe.fact for probe in PROBES.values()}
# Keys that are ours under any prefix. A site may well have a gpu_level or a gpu_batch_size of its own.
_DISTINCTIVE = (*THRESHOLDS, "probes", "thresholds", "model_thresholds", "waivers", "site_checks", "soak_duration")
_SPELLINGS = (
    {name: name for name in KNOWN_NAMES}
    | {f"gpu_{key}": PREFIX + key for key in _DISTINCTIVE}
    | {PREFIX + name.removeprefix("gpu_"): name for name in KNOWN_NAMES if not name.startswith(PREFIX)}
)
_ONE_SLIP = 0.92  # as alike as gpu_report_form and gpu_report_from, and more than gpu_runtime_class and _cublas


def is_our_variable(name: str) -> bool:
    return name.lower() in KNOWN_NAMES or name.lower().startswith(
        tuple(PREFIX + start for start in SPLITTABLE_SETTINGS)
    )


@functools.cache
def intended_name(name: str) -> str | None:
    """The variable of ours that this name is a slip for."""
    name = name.lower()
    if name in THRESHOLDS:
        return PREFIX + name
    nearest = difflib.get_close_matches(name, _SPELLINGS, n=1, cutoff=_ONE_SLIP) if name.startswith("gpu") else []
    return _SPELLINGS[nearest[0]] if nearest else None


def _is_the_sites_own(name: str, meant: str, variables: Variables) -> bool:
    """It is, if the right threshold is set as well, or if a variable of ours takes its value from it."""
    ours = list(filter(is_our_variable, variables.names("gpu_")))
    if meant in ours and meant.removeprefix(PREFIX) in THRESHOLDS:
        return True
    return any(name in str(variables.untemplated(each)) for each in ours)


def misspelling_warnings(variables: Variables) -> Iterator[str]:
    """These only warn, as the name may be the site's. Under a role's own prefix a slip is refused instead."""
    for name in variables.names(""):
        if name in KNOWN_NAMES or name.lower().startswith((PREFIX, "gpu_gate_")) or not (meant := intended_name(name)):
            continue
        is_a_fact = name in _FACTS and isinstance(variables.untemplated(name), Mapping)
        if not (is_a_fact or _is_the_sites_own(name, meant, variables)):
            yield f"{name} has no effect. Did you mean {meant}?"
