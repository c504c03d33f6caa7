"""What is known of a host before a run chooses the nodes to load: whether it has GPUs, and when it was last loaded.

The history is asked first. If it does not know, as on a controller that starts in a new folder each time, the scheduler
and the node itself are asked.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...module_utils._core.finding import check_named
from ...module_utils._core.threshold import limits_for
from ...module_utils._core.units import is_in_the_future, utc_at, utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.first_contact import FirstContact
from .._runs.past import Fault
from .._state.repairs import open_repair
from .._state.state import State, open_failures
from .._state.versions import changes_of, describe_changes, not_yet_loaded
from .scheduler import NodeState, Scheduler
from .settings import GateSettings


class ListedNode(NamedTuple):
    """What the scheduler says of a node."""

    has_gpus: bool | None  # None if the scheduler lists no GPUs on any node, and so may not track GPUs at all.
    is_asleep: bool  # The scheduler has powered the node down.


@dataclass(frozen=True)
class Prior:
    """What is known of a host before its load."""

    is_a_gpu_node: bool | None  # None while that is unknown
    # True in a patrol if the history lacks the two dates below, so that the node must be asked for them.
    needs_dates: bool = False
    tried: str = ""  # when a run last tried to load the host
    loaded: str = ""  # when a load last tested all of its GPUs
    to_retest: tuple[str, ...] = ()  # the checks that the host failed under a threshold that has changed since
    upgrade: str = ""  # the changes of versions since the host's last full load, in words
    upgrade_is_untried: bool = False  # No run has tried to load the host since the last of those changes.
    needs_service: bool = False  # The playbook repair has handed the host over to a person.

    @property
    def needs_asking(self) -> bool:
        return self.needs_dates or self.is_a_gpu_node is None


def _expects_gpus(plan: Json) -> bool:
    stated = [plan["thresholds"], *(options["thresholds"] for options in plan["probes"].values())]
    return any(value for given in stated for name, value in given.items() if name.startswith("expected_gpu_"))


def _has_another_threshold_now(fault: Fault, plan: Json) -> bool:
    check, options = check_named(fault["finding"]["check"]), plan["probes"].get(fault["probe"])
    if not (check and options) or check.stops_jobs:
        return False
    for model in [None, *fault["model_thresholds"], *plan["model_thresholds"]]:
        then = limits_for(fault["thresholds"], fault["model_thresholds"], model)
        now = limits_for(options["thresholds"], plan["model_thresholds"], model)
        if any(then[threshold] != now[threshold] for threshold in check.thresholds):
            return True
    return False


def prior_from_history(state: State, host: str, plan: Json, is_named: bool, in_a_patrol: bool) -> Prior:
    """Return what the history knows of a host. `is_named` means that gpu_hosts lists it as a GPU node."""
    known = state.host(host)
    machine = known["machine"]
    had_gpus = bool(machine and (machine["gpu_count"] or machine["former"]))
    is_a_gpu_node = True if is_named or had_gpus or _expects_gpus(plan) else None
    if not in_a_patrol:
        return Prior(is_a_gpu_node)
    # A date in the future came from a wrong clock, so it is ignored.
    tried, loaded = ("" if is_in_the_future(at) else at for at in (known["tried"], known["loaded"]))
    failures = open_failures(state, host, machine)
    # A failure is worth an early retest if its threshold has changed since. Skip one that is older than the last try at
    # a load: that try did not clear it, and each patrol would otherwise load the node again in vain.
    outdated = (each for each in failures if each["at"] >= tried and _has_another_threshold_now(each, plan))
    to_retest = tuple(sorted({each["finding"]["check"] for each in outdated}))
    upgrades = not_yet_loaded(state.versions.get(host))
    is_untried = any(not upgrade["was_tried"] for upgrade in upgrades)
    upgrade = describe_changes(changes_of(upgrades))
    repair = open_repair(state.repairs.get(host) or [])
    needs_service = bool(repair and repair["needs"] == "service")
    return Prior(is_a_gpu_node, not known["tried"], tried, loaded, to_retest, upgrade, is_untried, needs_service)


def listed_nodes(scheduler: Scheduler, hosts: list[GateSettings], nodes: dict[str, NodeState]) -> dict[str, ListedNode]:
    """Return what the scheduler says of each host, keyed by the host's name.

    A node that the gate holds counts as a GPU node, because it may be held for having lost its GPUs.
    """
    lists_gpus = any(state.has_gpus for state in nodes.values())
    asleep = scheduler.usage(nodes, "", time.time()).asleep
    found = {}
    for each in hosts:
        if state := nodes.get(each.node):
            has_gpus = state.has_gpus or scheduler.our_reason(each, state) is not None
            found[each.host] = ListedNode(has_gpus if has_gpus or lists_gpus else None, each.node in asleep)
    return found


def _date(seconds_ago: float | None) -> str:
    return "" if seconds_ago is None else utc_at(time.time() - seconds_ago)


def prior_after_asking(prior: Prior, in_the_scheduler: ListedNode | None, answer: FirstContact | None) -> Prior:
    """Add what the scheduler and the node have said. `answer` is None if the node was not asked or did not answer."""
    by_the_scheduler = in_the_scheduler.has_gpus if in_the_scheduler else None
    is_a_gpu_node = prior.is_a_gpu_node or by_the_scheduler
    if answer:
        is_a_gpu_node = is_a_gpu_node or answer["has_or_had_gpus"]
    prior = replace(prior, is_a_gpu_node=is_a_gpu_node)
    if not prior.needs_dates:
        return prior
    if not answer:  # A node that does not answer cannot be loaded, so it goes to the back of the patrol's queue.
        return replace(prior, tried=utc_now())
    tried, loaded = _date(answer["tried_s_ago"]), _date(answer["loaded_s_ago"])
    return replace(prior, tried=max(tried, loaded), loaded=loaded)
