"""Reads this node's state from Slurm, drains the node unless too many are drained already, and resumes it."""

from __future__ import annotations

import time
from typing import NamedTuple

from ..._gate.decision import Decision
from ..._gate.limit import USUAL_LIMIT
from ..._gate.reason import Reason
from ..._gate.scheduler import Change, NodeState
from ..._gate.settings import GateSettings, node_count
from ..._gate.slurm import Slurm
from ..slurm_programs import SlurmUnavailable, ask_scontrol, find_scontrol, run_slurm_commands

_SLURMS_CLOCK_STEP_S = 1.1  # Slurm records a reason's time in whole seconds.
_REBOOTING = {"REBOOT_REQUESTED", "REBOOT_ISSUED"}  # A node must stay drained until its reboot is over.
_SLURM = Slurm()


class _Limit(NamedTuple):
    max_held: int
    held: list[str]  # the nodes that count towards gpu_gate_max_held, the earliest drained first


class SlurmNode:
    """The node that the hook runs on. Every method that runs scontrol may raise SlurmUnavailable."""

    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self._program = find_scontrol(settings.cluster.command if settings.cluster else ())
        self.state = self._read()

    def _ask(self, *words: str) -> str:
        return ask_scontrol(self._program, *words)

    def _read(self) -> NodeState:
        name = self._settings.node
        nodes = _SLURM.parse(self._ask("--all", "show", "node", name))
        if name not in nodes:
            raise SlurmUnavailable(f"Slurm has no node {name}.")
        return _SLURM.resolve_doubts(nodes, lambda commands: run_slurm_commands(self._program, commands))[name]

    def read_again(self) -> None:
        self.state = self._read()

    @property
    def reason(self) -> Reason | None:
        """The drain reason that one of our hooks or playbooks set. None if there is no drain of ours."""
        return _SLURM.our_reason(self._settings, self.state)

    @property
    def is_closed(self) -> bool:
        return _SLURM.is_closed(self._settings, self.state)

    @property
    def is_down(self) -> bool:
        """Whether Slurm has the node as down, as after a crash. ReturnToService then decides when it comes back."""
        return "DOWN" in self.state.flags

    @property
    def has_jobs(self) -> bool:
        return bool(_SLURM.usage({self._settings.node: self.state}, "", 0).busy)

    def _carry_out(self, changes: list[Change]) -> None:
        for change in changes:
            self._ask(*_SLURM.arguments(change, [self._settings.node]))

    def sync_comment(self) -> None:
        """Keep a copy of our drain reason in the node's Comment field, because Slurm may overwrite the Reason field.

        If the node is not drained by us, remove the copy.
        """
        self._carry_out(_SLURM.upkeep(self.state))

    def drop_stale_copy(self) -> None:
        """Remove the copy of our drain reason from the node's Comment if a person has since drained or resumed it."""
        if not self.reason:
            self.sync_comment()

    def drain(self, hold: Reason) -> None:
        """Drain the node. If someone else has closed it, their reason is kept."""
        self._carry_out(_SLURM.changes(self._settings, Decision("fail", hold), self.state))

    def resume(self, held_for: Reason) -> bool:
        """Resume the node if it is still held for `held_for`, and return whether it was resumed.

        The node is read again first, because a person or a patrol may have changed the reason meanwhile.
        """
        self.read_again()
        if self.reason != held_for or self.state.flags & _REBOOTING:
            return False
        changes = _SLURM.changes(self._settings, Decision("pass", None), self.state)
        self._carry_out(changes)
        return bool(changes)

    def _read_limit(self, only_for: str | None) -> _Limit:
        nodes = _SLURM.parse(self._ask(*_SLURM.listing))
        held = []
        for name, state in nodes.items():
            reason = _SLURM.our_reason(self._settings, state)
            if not (reason and reason.counts_towards_the_limit):
                continue
            if only_for is None or any(check == only_for for check, _subject_id in reason.named_faults):
                held.append((state.reason_since, name))
        size = sum(state.has_gpus for state in nodes.values()) or len(nodes)
        return _Limit(node_count(self._settings.max_held or USUAL_LIMIT, size), [name for _since, name in sorted(held)])

    def drain_within_the_limit(self, hold: Reason, only_for: str | None = None) -> bool:
        """Drain the node unless gpu_gate_max_held is reached, and return whether the node stays drained.

        With `only_for`, only the nodes that are drained for the check of that name count towards the limit.

        Many nodes may find the count below the limit in the same second, and Slurm has no lock. So each node drains
        itself, waits a second, and lists the drained nodes again by drain time. Those past the limit resume themselves.
        """
        limit = self._read_limit(only_for)
        if len(limit.held) >= limit.max_held:
            return False
        self.drain(hold)
        time.sleep(_SLURMS_CLOCK_STEP_S)
        try:
            limit = self._read_limit(only_for)
        except SlurmUnavailable:  # slurmctld is probably overloaded because all nodes are failing, so undo the drain.
            self.resume(hold)
            raise
        if self._settings.node in limit.held[limit.max_held :]:
            return not self.resume(hold)
        return True
