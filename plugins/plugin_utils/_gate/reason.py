"""The reason for which a node is held. The scheduler stores it as text, and the gate needs no other state.

fail: stress.rate on 0000:3b:00.0; must pass: stress for stress.rate@0000:3b:00.0; 8 GPUs; until reviewed
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...module_utils._core.finding import check_named
from ...module_utils._core.node_state import HOOKS

_MUST_PASS, _UNTIL_REVIEWED, _AT_THE_LIMIT = "; must pass: ", "; until reviewed", "; at the limit"
_WAS_CLOSED, _REPAIR = "; was closed", "; repair: "
_REPAIR_STEPS = re.compile(_REPAIR + r"([a-z_+]+)")
# A hook is our Slurm prolog, epilog or health check. Its reason starts with its name, such as "healthcheck: ...", where
# the gate's reason starts with a verdict. This maps each hook to that first word.
HOOK_STATUSES = {hook: hook.replace("-", "") for hook in HOOKS}


@dataclass(frozen=True)
class Reason:
    status: str  # the first word: a verdict, or a Slurm hook's name; empty if a person has deleted it
    faults: str  # such as "pcie.width on 0000:3b:00.0, xid.fatal"
    must_pass: str | None = None  # the tests that the node must pass to be released, as demands.py writes them
    until_reviewed: bool = False  # Only a person may release the node.
    at_the_limit: bool = False  # The run that held the node found more unfit nodes than it was allowed to hold.
    was_closed: bool = False  # The node was already closed to jobs when the gate held it, like a new node.
    repair_steps: tuple[str, ...] = ()  # the steps that the playbook repair has begun since the node was held

    @classmethod
    def parse(cls, text: str) -> Reason:
        unmarked = text.replace(_UNTIL_REVIEWED, "").replace(_AT_THE_LIMIT, "").replace(_WAS_CLOSED, "")
        steps = _REPAIR_STEPS.search(unmarked)
        headline, has_demands, must_pass = _REPAIR_STEPS.sub("", unmarked).partition(_MUST_PASS)
        status, has_status, faults = headline.partition(": ")
        if not (has_status and status):
            status, faults = "", headline
        marks = _UNTIL_REVIEWED in text, _AT_THE_LIMIT in text, _WAS_CLOSED in text
        repair_steps = tuple(steps[1].split("+")) if steps else ()
        return cls(status, faults, must_pass if has_demands else None, *marks, repair_steps)

    @property
    def by_a_hook(self) -> bool:
        return self.status in HOOK_STATUSES.values()

    @property
    def resumes_by_itself(self) -> bool:
        """Whether our Slurm health check may resume the node once the faults are gone.

        It may do so only if a Slurm hook drained the node. A node that the gate holds, or that has had a repair step,
        may not have passed a load test.
        """
        if not self.by_a_hook or self.until_reviewed or self.repair_steps:
            return False
        checks = (check_named(name) for name, _place in self.named_faults)
        return all(check and check.is_transient for check in checks)

    def faults_with(self, other: Reason) -> str:
        """Return the faults of both reasons, without repeats."""
        return ", ".join(dict.fromkeys([*self.faults.split(", "), *other.faults.split(", ")]))

    @property
    def counts_towards_the_limit(self) -> bool:
        """Whether the gate or a hook took the node out of service, so that it counts towards gpu_gate_max_held.

        A new Kubernetes node joins with the gate's taint and an empty reason, and does not count.
        """
        return bool(self.faults) and not self.was_closed

    @property
    def named_faults(self) -> list[tuple[str, str]]:
        """Each fault as (check, part), such as ("pcie.width", "0000:3b:00.0"). The part is "" for the whole node."""
        parts = (fault.partition(" on ") for fault in self.faults.split(", "))
        return [(check, subject_id) for check, _, subject_id in parts]

    @property
    def headline(self) -> str:
        return f"{self.status}: {self.faults}" if self.status else self.faults

    @property
    def with_demands(self) -> str:
        return self.headline if self.must_pass is None else self.headline + _MUST_PASS + self.must_pass

    def __str__(self) -> str:
        text = self.with_demands
        if self.repair_steps:
            text += _REPAIR + "+".join(self.repair_steps)
        if self.was_closed:
            text += _WAS_CLOSED
        if self.until_reviewed:
            text += _UNTIL_REVIEWED
        if self.at_the_limit:
            text += _AT_THE_LIMIT
        return text
