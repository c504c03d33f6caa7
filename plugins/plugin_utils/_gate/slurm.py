"""Slurm: a held node is drained. The text of its Reason shows whether we drained it, or someone else did."""

from __future__ import annotations

import re

from .decision import Decision
from .reason import Reason
from .scheduler import Change, NodeState, NodeUsage, Reservation, RunCommands, SchedulerUnreadable
from .settings import GateSettings
from .slurm_accounting import read_events, was_taken_over
from .slurm_comment import comment_with_copy, copied_reason
from .slurm_reason import for_slurm, is_invalid_registration, parse_our_reason, without_slurms_notes

_RESERVATION = "fleetcheck-gpu-"
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING", "DRAINING", "FAILING"}
_ASLEEP = {"POWER", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED"}
_SET_ASIDE = {
    **dict.fromkeys(("RESERVED", "MAINTENANCE", "MAINT"), "it is in a Slurm reservation"),
    "PLANNED": "Slurm is keeping it free for a job",
    "REBOOT_REQUESTED": "Slurm is about to reboot it",
}
_DRAINED = {"DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING"}
_INVALID = {"INVAL", "INVALID_REG"}
_CLOSED = _DRAINED | _INVALID | {"DOWN", "FUTURE"}
_SLURMS_OWN_REASONS = ("Not responding", "Node unexpectedly rebooted")
_NOT_REGISTERED = "Slurm cannot resume it until its slurmd has registered with all that slurm.conf states: {!r}"
_UNCONFIRMED = "Slurm has replaced its reason, and sacctmgr cannot show whether a person had taken the drain over: {}"
_STATE = re.compile(r"^ +State=(\S+)", re.MULTILINE)
_COMMENT = "\n   Comment="
_NEXT_FIELD = re.compile(r"\n {3}[A-Z]\w*=")
_HAS_GPUS = re.compile(r"^ {3}Gres=(?:\S*,)?gpu\b", re.MULTILINE)
# A reason's first line ends with "[user@time]". Its further lines are indented to where its text began.
_REASON = re.compile(r"^( +)Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$((?:\n\1 {7}.*)*)", re.MULTILINE)
_REASONS_TIME = re.compile(r"^ +Reason=.*\[[^\[\]]*@([^\[\]]*)\]$", re.MULTILINE)


def _parse_reason(block: str) -> str:
    found = _REASON.search(block)
    return found[2] + found[3].replace(f"\n{found[1]}{' ' * len('Reason=')}", "\n") if found else ""


def _split_by_node(listing: str) -> dict[str, str]:
    """Return each node's part of a listing, keyed by the node's name."""
    blocks: list[str] = []
    for piece in re.split(r"^NodeName=", listing, flags=re.MULTILINE)[1:]:
        if " State=" in piece:
            blocks.append(piece)
        elif blocks:  # This "NodeName=" starts a line of the previous node's comment, and not a node.
            blocks[-1] += f"NodeName={piece}"
    return {block.split(None, 1)[0]: block for block in blocks}


def _with_comment(state: NodeState, text: str, end: int) -> NodeState:
    """Take `text[:end]` as the node's comment. `text` is all that Slurm lists of the node after "Comment="."""
    comment = text[:end]
    if "\N{REPLACEMENT CHARACTER}" in comment:  # The comment is not UTF-8, so writing it back would damage it.
        return state._replace(comment=None, after_comment="", replaced_reason=None)
    replaced_reason = copied_reason(comment) if is_invalid_registration(state.reason) else None
    return state._replace(comment=comment, after_comment=text[end:], replaced_reason=replaced_reason)


def _parse_node(block: str, state_text: str) -> NodeState:
    fields, _, text = block.removesuffix("\n").removesuffix("\n").partition(_COMMENT)
    since = _REASONS_TIME.search(fields)
    state = NodeState(
        frozenset(re.findall(r"[A-Z_]+", state_text)),
        _parse_reason(fields),
        has_gpus=bool(_HAS_GPUS.search(fields)),
        reason_since=since[1] if since else "",
    )
    next_field = _NEXT_FIELD.search(text)
    return _with_comment(state, text, next_field.start() if next_field else len(text))


def _with_exact_comments(nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
    """Find where each node's comment ends. Its further lines can look like the fields that Slurm lists after it.

    The listing of --oneliner tells them apart: it drops the line breaks between fields, but keeps those in a comment.
    """
    unclear = [name for name, state in nodes.items() if state.after_comment]
    if not unclear:
        return nodes
    command = ["--all", "--oneliner", "show", "nodes"]
    if len(unclear) == 1:  # A prolog or health check reads only its own node, and must not list the whole cluster.
        command += unclear
    (answer,) = run([command])
    one_liners, exact = _split_by_node(answer["output"]), {}
    for name in unclear:
        state = nodes[name]
        text, one_liner = f"{state.comment}{state.after_comment}", one_liners.get(name, "")
        # If the comment changed between the two listings, nothing matches below, and the comment stays unknown.
        exact[name] = state._replace(comment=None, replaced_reason=None)
        for end in [*(field.start() for field in _NEXT_FIELD.finditer(text)), len(text)]:
            if f" Comment={text[:end]}" in one_liner:
                exact[name] = _with_comment(state, text, end)
    return nodes | exact


def _without_drains_taken_over(nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
    """Stop treating a drain as ours if a person gave it a new reason before Slurm overwrote the reason.

    Only sacctmgr's list of events can show that. If sacctmgr fails, the drain does not count as ours either.
    """
    copies = {name: state.replaced_reason for name, state in nodes.items() if state.replaced_reason}
    if not copies:
        return nodes
    try:
        events = read_events(run, list(copies))
    except SchedulerUnreadable as error:
        unconfirmed = {name: nodes[name]._replace(replaced_reason=None, accounting_error=str(error)) for name in copies}
        return nodes | unconfirmed
    taken_over = [name for name, copy in copies.items() if was_taken_over(events[name], copy, nodes[name].reason)]
    return nodes | {name: nodes[name]._replace(replaced_reason=None) for name in taken_over}


def _effective_reason(state: NodeState) -> str:
    """Return the reason that counts: our earlier reason if Slurm has overwritten it, or else the present reason."""
    return state.replaced_reason or state.reason


def _may_lift(settings: GateSettings, reason: str) -> bool:
    """Return whether the gate may undo a drain: if the reason is ours, or matches gpu_gate_new_node_reason."""
    # The whole reason must match, so that the pattern "new" does not release a node that "needs a new PSU".
    pattern = settings.new_node_reason
    return parse_our_reason(reason) is not None or bool(
        pattern and (re.fullmatch(pattern, reason) or re.fullmatch(pattern, without_slurms_notes(reason)))
    )


def _quoted(text: str) -> str:
    return f'"{text}"' if '"' in text else text  # scontrol strips a quote from each end, so add a spare pair.


def _comment_arguments(reason: str, state: NodeState) -> tuple[str, ...]:
    """Return scontrol's arguments that copy `reason` into the comment if it is ours, or else remove our copy."""
    if state.comment is None or state.accounting_error:
        return ()
    wanted = comment_with_copy(state.comment, reason if parse_our_reason(reason) is not None else None)
    return () if wanted == state.comment else (f"comment={wanted}",)  # Unlike a reason, a comment needs no `_quoted`.


def _drain_changes(reason: str, state: NodeState) -> list[Change]:
    return [Change(0, "drain", ("state=drain", f"reason={_quoted(reason)}", *_comment_arguments(reason, state)))]


class Slurm:
    title = "Slurm"
    nodes_per_command = 100
    # scontrol lists the nodes, because sinfo leaves out the nodes that are in no partition yet.
    listing: tuple[str, ...] = ("--all", "show", "nodes")
    usage_listing: tuple[str, ...] = ("--oneliner", "show", "reservations")
    driver_listing: tuple[str, ...] = ()
    settle_s = 0.0  # slurmctld handles one request at a time, so a job that it has placed shows at once.

    def parse(self, listing: str) -> dict[str, NodeState]:
        nodes = {}
        for name, block in _split_by_node(listing).items():
            if state := _STATE.search(block):
                nodes[name] = _parse_node(block, state[1])
        return nodes

    def resolve_doubts(self, nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
        return _without_drains_taken_over(_with_exact_comments(nodes, run), run)

    def is_closed(self, settings: GateSettings, state: NodeState) -> bool:
        return bool(state.flags & _CLOSED)

    def is_also_closed_by_others(self, state: NodeState) -> bool:
        return False  # A node has one reason. If a person writes another, the node is no longer ours.

    def our_reason(self, settings: GateSettings, state: NodeState) -> Reason | None:
        text = parse_our_reason(without_slurms_notes(_effective_reason(state)))
        return Reason.parse(text) if text is not None and self.is_closed(settings, state) else None

    def changes(self, settings: GateSettings, decision: Decision, state: NodeState) -> list[Change]:
        flags, reason = state.flags, _effective_reason(state)
        if not decision.hold:
            if flags & _INVALID or not (flags & _CLOSED and _may_lift(settings, reason)):
                return []
            # A node that was powered off for its repair is DOWN too. "resume" clears that, "undrain" does not.
            words = ("state=undrain" if flags & _CLOSED == {"DRAIN"} else "state=resume",)
            return [Change(1, "resume", (*words, *_comment_arguments("", state)), opens=True)]
        ours = for_slurm(str(decision.hold))
        if flags & _DRAINED:
            # While the node is INVALID_REG, Slurm keeps overwriting its reason. So compare with the copy in the
            # comment, and do not write our reason again in vain.
            shown = reason if flags & _INVALID else state.reason
            return (
                _drain_changes(ours, state)
                if without_slurms_notes(shown) != ours and _may_lift(settings, reason)
                else []
            )
        if flags & _CLOSED and not (_may_lift(settings, reason) or without_slurms_notes(reason) in _SLURMS_OWN_REASONS):
            # The node is down but not drained, so ReturnToService could open it. Drain it under the reason that it
            # has, so that the gate never resumes a node that someone else took down.
            return _drain_changes(reason or "Down before its GPUs were validated", state)
        return _drain_changes(ours, state)

    def upkeep(self, state: NodeState) -> list[Change]:
        """Update the copy of our reason in the comment. A stale copy could make a person's drain look like ours."""
        words = _comment_arguments(
            without_slurms_notes(_effective_reason(state)) if state.flags & _CLOSED else "", state
        )
        return [Change(2, "comment", words)] if words else []

    def keeps_the_driver_off(self, settings: GateSettings, driver_listing: str | None) -> str | None:
        return None

    def closed_by_others(self, settings: GateSettings, state: NodeState) -> str | None:
        flags = state.flags & _CLOSED
        if not flags:
            return None
        if state.accounting_error:
            return _UNCONFIRMED.format(state.accounting_error)
        if _may_lift(settings, _effective_reason(state)):
            return _NOT_REGISTERED.format(state.reason) if flags & _INVALID else None
        return f"Slurm has it as {'+'.join(sorted(flags))} for a reason that is not the gate's: {state.reason!r}"

    def arguments(self, change: Change, nodes: list[str]) -> list[str]:
        return ["update", f"nodename={','.join(nodes)}", *change.words]

    def usage(self, nodes: dict[str, NodeState], usage_listing: str, now: float) -> NodeUsage:
        ours = re.findall(
            rf"^ReservationName={_RESERVATION}.* NodeCnt=(\d+) .*State=ACTIVE", usage_listing, re.MULTILINE
        )
        return NodeUsage(
            busy={name: "Slurm has given it to a job" for name, state in nodes.items() if state.flags & _BUSY},
            set_aside={name: why for name in nodes for flag, why in _SET_ASIDE.items() if flag in nodes[name].flags},
            asleep={name for name, state in nodes.items() if state.flags & _ASLEEP},
            reserved=sum(map(int, ours)),
            other_work={},  # Any job makes a node busy.
        )

    def reserve(self, nodes: list[str], reservation: Reservation) -> list[list[str]]:
        """Create a reservation that expires by itself. Its flags let it overlap another reservation or a new job."""
        times = ("starttime=now", f"endtime=now+{reservation.seconds}seconds")
        name, members = f"reservationname={_RESERVATION}{reservation.token}", f"nodes={','.join(nodes)}"
        return [["create", "reservation", name, members, *times, "users=root", "flags=maint,ignore_jobs"]]

    def has_reserved(self, state: NodeState, usage_listing: str, token: str) -> bool:
        return f"ReservationName={_RESERVATION}{token} " in usage_listing

    def unreserve(self, nodes: list[str], remaining: list[str], token: str) -> list[list[str]]:
        name = f"reservationname={_RESERVATION}{token}"
        return [["update", name, f"nodes={','.join(remaining)}"] if remaining else ["delete", name]]

    def lift_the_expired(self, nodes: dict[str, NodeState], now: float) -> list[list[str]]:
        return []
