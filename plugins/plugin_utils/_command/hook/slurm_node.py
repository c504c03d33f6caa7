"""This node in Slurm: reading it, draining it within the cluster's limit, and resuming it."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from ....module_utils._core.commands import ProgramUnavailable, find_program
from ....module_utils._core.untyped import Json
from ..._gate.decision import Decision
from ..._gate.limit import USUAL_LIMIT
from ..._gate.reason import Reason
from ..._gate.scheduler import Change, NodeState
from ..._gate.settings import SACCTMGR, GateSettings, node_count
from ..._gate.slurm import Slurm
from ..slurm_programs import SlurmUnavailable, ask_scontrol, find_scontrol

_SLURMS_CLOCK_STEP_S = 1.1  # It dates a reason to the second.
_REBOOTING = {"REBOOT_REQUESTED", "REBOOT_ISSUED"}  # Slurm has drained it for that, and lifts the drain itself.
_SLURM = Slurm()


class _Limit(NamedTuple):
    most: int
    held: list[str]  # the nodes that count towards it, in the order in which they were drained


class SlurmNode:
    """Each method raises NoSlurm."""

    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self._program = find_scontrol(settings.cluster.command if settings.cluster else ())
        self.state = self._read()

    def _ask(self, *words: str) -> str:
        return ask_scontrol(self._program, *words)

    def _answer(self, arguments: list[str]) -> Json:
        """Run scontrol or the sacctmgr beside it, and return the result in the form that the gate's commands have."""
        try:
            if arguments[0] == SACCTMGR:
                sacctmgr = find_program(str(Path(self._program).with_name(SACCTMGR)))
                return {"output": ask_scontrol(sacctmgr, *arguments[1:]), "error": None}
            return {"output": self._ask(*arguments), "error": None}
        except (SlurmUnavailable, ProgramUnavailable) as error:
            return {"output": "", "error": str(error)}

    def _read(self) -> NodeState:
        name = self._settings.node
        nodes = _SLURM.parse(self._ask("--all", "show", "node", name))
        if name not in nodes:
            raise SlurmUnavailable(f"Slurm has no node {name}.")
        return _SLURM.resolve_doubts(nodes, lambda commands: list(map(self._answer, commands)))[name]

    def read_again(self) -> None:
        self.state = self._read()

    @property
    def reason(self) -> Reason | None:
        """If a hook or the gate holds it."""
        return _SLURM.our_reason(self._settings, self.state)

    @property
    def is_closed(self) -> bool:
        return _SLURM.is_closed(self._settings, self.state)

    @property
    def is_down(self) -> bool:
        """As after a crash. Slurm's ReturnToService says whether such a node comes back by itself."""
        return "DOWN" in self.state.flags

    @property
    def has_jobs(self) -> bool:
        return bool(_SLURM.uses({self._settings.node: self.state}, "", 0).busy)

    def _carry_out(self, changes: list[Change]) -> None:
        for change in changes:
            self._ask(*_SLURM.arguments(change, [self._settings.node]))

    def sync_comment(self) -> None:
        """Make the comment hold a copy of the node's reason if that is ours, and no copy otherwise."""
        self._carry_out(_SLURM.upkeep(self.state))

    def drop_stale_copy(self) -> None:
        """Take our copy out of the comment if a person has taken the drain over, or has resumed the node."""
        if not self.reason:
            self.sync_comment()

    def drain(self, hold: Reason) -> None:
        """Someone else's reason stays."""
        self._carry_out(_SLURM.changes(self._settings, Decision("fail", hold), self.state))

    def resume(self, held_for: Reason) -> bool:
        """Whether it did. The node is read again first, as a person or a patrol may have found more."""
        self.read_again()
        if self.reason != held_for or self.state.flags & _REBOOTING:
            return False
        changes = _SLURM.changes(self._settings, Decision("pass", None), self.state)
        self._carry_out(changes)
        return bool(changes)

    def _limit(self, only_for: str | None) -> _Limit:
        nodes, held = _SLURM.parse(self._ask(*_SLURM.listing)), []
        for name, state in nodes.items():
            reason = _SLURM.our_reason(self._settings, state)
            if reason and reason.counts_towards_the_limit and only_for in (None, *dict(reason.named_faults)):
                held.append((state.reason_since, name))
        size = sum(state.has_gpus for state in nodes.values()) or len(nodes)
        return _Limit(node_count(self._settings.max_held or USUAL_LIMIT, size), [name for _since, name in sorted(held)])

    def drain_within_the_limit(self, hold: Reason, only_for: str | None = None) -> bool:
        """Whether it stays drained. With `only_for`, only the nodes that are held for that check count.

        All nodes may find room in the same second, and Slurm has no lock. So each drains itself, waits for that second
        to pass, and looks again. All then see the same order, and those past the limit take their drain back.
        """
        limit = self._limit(only_for)
        if len(limit.held) >= limit.most:
            return False
        self.drain(hold)
        time.sleep(_SLURMS_CLOCK_STEP_S)
        try:
            limit = self._limit(only_for)
        except SlurmUnavailable:  # Most likely all nodes are asking at once.
            self.resume(hold)
            raise
        if self._settings.node in limit.held[limit.most :]:
            return not self.resume(hold)
        return True
