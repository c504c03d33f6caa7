"""`-e name=value` ends a value at the first space, and Ansible drops the rest without a word.

Tags, --limit and --start-at-task can leave out work that the rest depends on. That is refused, with the cause.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ansible import context
from ansible.parsing.splitter import split_args
from ansible.playbook.block import Block

from ...module_utils._core.input import BadInput, shown
from ...module_utils._probes.declarations import THRESHOLDS
from .._settings.names import NOTIFY, is_our_variable


def refuse_cut_values(extra_vars: Iterable[str]) -> None:
    """`extra_vars` has the text of each -e."""
    for text in extra_vars:
        words = [] if text.startswith(("@", "{", "[")) else [word.strip() for word in split_args(text) if word.strip()]
        for word, following in zip(words, words[1:]):
            name, _, value = word.partition("=")
            next_name, equals, _ = following.partition("=")
            if is_our_variable(word) and "=" not in word and following.startswith("="):
                raise BadInput(f"In -e, the space after {name} makes Ansible drop it. Write {name}=value.")
            if name.lower() == NOTIFY and not (equals and next_name.isidentifier()):
                raise BadInput(f"In -e, a space ends the value of {name}. Put commas between its addresses.")
            # A threshold's bare name is the next entry of a dict, as in gpu_validate_thresholds=a=1 b=2.
            if (
                is_our_variable(name)
                and name.lower() != NOTIFY
                and (not equals or ("=" in value and next_name in THRESHOLDS))
            ):
                raise BadInput(
                    f"In -e, the space after {shown(value)} ends the value of {name}, and {shown(following)} is lost. "
                    f"Leave the space out, or quote the value: -e \"{name}='a, b'\"."
                )


# By step: the registered result that it reads, and the task that gives it.
_PLAN = ("gpu_validate_plan", "Check the settings")
_GATE_PLAN = ("gpu_gate_plan", "Check the gate's settings")
_NEEDS = {
    "verdict": _PLAN,
    "tally": _PLAN,
    "enforce": _PLAN,
    "inventory": ("gpu_facts_result", "Collect the facts"),
    "gate_sort": _GATE_PLAN,
    "onboard_recall": _GATE_PLAN,
    "patrol_recall": _GATE_PLAN,
    "onboard_sort": _GATE_PLAN,
    "patrol_sort": _GATE_PLAN,
    "gate_decide": _GATE_PLAN,
    "gate_tally": _GATE_PLAN,
    "gate_conclude": _GATE_PLAN,
}


def task_options() -> list[str]:
    """Those on the command line that leave tasks out."""
    cli = context.CLIARGS
    given = {
        "--tags": set(cli.get("tags") or ()) - {"all"},
        "--skip-tags": cli.get("skip_tags"),
        "--start-at-task": cli.get("start_at_task"),
        "--step": cli.get("step"),
    }
    return [option for option, value in given.items() if value]


def _tasks_in(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _tasks_in([*item.block, *item.rescue, *item.always]) if isinstance(item, Block) else [item]


def _ids_of(task: Any) -> set[str]:
    """An included task is not among the play's; the include that it came from is."""
    return {task._uuid, *_ids_of(task._parent)} if task else set()


def follows_role(task: Any, role: str) -> bool:
    """Whether the task's play imports or includes the role before it, be it run or not."""
    play, own = task.get_play(), _ids_of(task)
    for earlier in _tasks_in(play.compile()):
        if earlier._uuid in own:
            break
        names = (getattr(earlier, "_role_name", None), earlier._role and earlier._role.get_name())
        if role in (str(name).rpartition(".")[2] for name in names):
            return True
    return False


def later_actions(task: Any) -> set[str]:
    """The names of the modules that the task's play calls after it, without their collection."""
    play, own = task.get_play(), _ids_of(task)
    later = itertools.dropwhile(lambda each: each._uuid not in own, _tasks_in(play.compile()))
    return {str(each.action).rpartition(".")[2] for each in itertools.islice(later, 1, None)}


def skipped_task_error(what: str) -> BadInput:
    options = " or ".join(task_options())
    cure = f"Run it from its start, without {options}." if options else "Run the role from its start."
    return BadInput(f"{what} did not run, and the rest cannot do without it. {cure}")


def refuse_a_late_start(step: str, task_vars: Mapping[str, Any]) -> None:
    if step in _NEEDS and _NEEDS[step][0] not in task_vars:
        raise skipped_task_error(f"The task '{_NEEDS[step][1]}'")


def why_nothing_ran(matched_hosts: bool) -> str:
    if matched_hosts:
        cause = f"{' or '.join(task_options())} left out every task"
    elif context.CLIARGS.get("subset"):
        cause = "--limit leaves none of the playbook's hosts (gpu_hosts, or else localhost)"
    else:
        cause = "no host matches gpu_hosts. Name an inventory with -i"
    return f"Nothing was done: {cause}. Any report that you find is an earlier run's."
