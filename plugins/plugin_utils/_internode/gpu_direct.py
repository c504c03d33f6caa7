"""Finds the ports that did without GPUDirect RDMA, though they are built for it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ...module_utils._probes.internode.shared_causes import slow_like_all_others
from ...module_utils._rules.gpu_direct import PortUse, ports_lacking_gpu_direct
from .contest import Contest
from .entrant import Entrant
from .form import Form


def _use_by_rail(form: Form) -> dict[int, bool]:
    """Whether it was ever used. EFA cards run only together, and a rail that never connected is left out."""
    with_efa = [number for number in form.entrant.main_rails if form.entrant.rails[number]["fabric"] == "EFA"]
    used: dict[int, bool] = {}
    for trial in (trial for pair in form.pairs for trial in pair["trials"] if trial["gpu_direct"] is not None):
        for number in with_efa if trial["rail"] is None else [trial["rail"]]:
            used[number] = used.get(number) or bool(trial["gpu_direct"])
    return used


def _likeness(node: Entrant, number: int) -> Hashable:
    rail = node.rails[number]
    return node.group, node.model, number, rail["model"], rail["distance"]


def _lacking(form: Form, used: Mapping[int, bool], proven: set[Hashable], has_nvswitches: bool) -> set[int]:
    node = form.entrant
    # A node that is slower than like nodes which do without it too has another fault.
    slow = slow_like_all_others(form.rails, node.limits)
    uses = {}
    for number, was_used in used.items():
        rail = node.rails[number]
        is_efa = rail["fabric"] == "EFA"
        uses[number] = PortUse(
            rail["port"],
            used_gpu_direct=was_used,
            shares_a_switch=rail["distance"] == "switch",
            is_efa=is_efa,
            is_slow=(None if is_efa else number) in slow,
            like_ports_use_it=_likeness(node, number) in proven,
        )
    lacking = ports_lacking_gpu_direct(list(uses.values()), node.model, len(node.roll_call["gpus"]), has_nvswitches)
    return {number for number, use in uses.items() if use.id in lacking}


def rails_that_lack_gpu_direct(forms: Mapping[str, Form], contest: Contest) -> dict[str, set[int]]:
    """By host."""
    uses = {name: _use_by_rail(form) for name, form in forms.items()}
    proven = {_likeness(forms[name].entrant, number) for name, own in uses.items() for number in own if own[number]}

    def has_nvswitches(name: str) -> bool:
        return any(sitting["over_nvswitches"] for sitting in contest.sittings.get(name, {}).values())

    return {name: _lacking(form, uses[name], proven, has_nvswitches(name)) for name, form in forms.items()}
