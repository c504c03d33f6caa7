"""The steps that can repair a node, and *ladders*: the steps that may cure one kind of fault, lightest first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypedDict, Union, get_args

Step = Literal["restart_services", "reset", "reboot", "power_cycle"]
STEPS: tuple[Step, ...] = get_args(Step)  # lightest first
BOOTING_STEPS: tuple[Step, ...] = ("reboot", "power_cycle")
# What only a person can do: mend or replace the hardware, or correct a setting.
ManualWork = Literal["service", "configure"]
Remedy = Union[Step, ManualWork]
Ladder = tuple[Remedy, ...]

ANY_STEP: Ladder = ("restart_services", "reset", "reboot", "power_cycle", "service")
RESTART_SERVICES: Ladder = ("restart_services", "reboot", "power_cycle", "service")
RESET: Ladder = ("reset", "reboot", "power_cycle", "service")
REBOOT: Ladder = ("reboot", "power_cycle", "service")
POWER_CYCLE: Ladder = ("power_cycle", "service")
SERVICE: Ladder = ("service",)
CONFIGURE: Ladder = ("configure",)
NO_REPAIR: Ladder = ()  # The finding names no cause in the node, as when a reading has failed.


def common_ladder(ladders: Iterable[Sequence[Remedy]]) -> list[Remedy]:
    """Return the ladder of several faults together: the remedies that they all allow. Empty ladders are left out."""
    given = [tuple(ladder) for ladder in ladders if ladder]
    if not given:
        return []
    shared = [remedy for remedy in given[0] if all(remedy in ladder for ladder in given)]
    # Ladders share no remedy if one of them asks for a setting to be corrected. No step can cure them all then.
    return shared or list(SERVICE if SERVICE in given else CONFIGURE)


StepOutcome = Literal[
    "begun",  # The step is under way, or the controller has not heard how it ended.
    "done",
    "failed",
    "not_possible",  # The node's set-up rules the step out, as MIG does a reset.
    "no_answer",  # The node did not come back from a reboot or a power cycle.
    "not_taken",  # The node was left as it was, as when a process had begun to use a GPU.
]


class StepRequest(TypedDict):
    """Asks a node to take a step."""

    id: str
    step: Step
    host_root: str
    gpus: list[str]  # the PCI addresses of the faulty GPUs; empty if the fault is the whole node's
    cause: str  # the faults, in words for the node's syslog
    boot: str  # the node's boot id when the step was chosen; on another boot the node refuses the step


class StepResult(TypedDict):
    outcome: StepOutcome
    detail: str  # one sentence: what was done, or why it was not


class RepairStatus(TypedDict):
    """What a node says of itself before and after a step."""

    boot: str  # the boot id
    is_root: bool  # whether the call ran as root, as a step must
    is_booting: bool  # Its services are still starting, so a test would fail for no fault of the hardware.
    obstacle: str | None  # why no step may be taken now, such as "process 4242 (python) uses a GPU"
    result: StepResult | None  # of the step that was asked about; None if the node has no note of that step


class NoAnswer(NamedTuple):
    """Stands for a node's answer if the call failed."""

    message: str
    is_unreachable: bool = False  # False if the node showed a sign of life, such as a refused login or a full disk
