"""Refuses command lines of ansible-playbook that would silently do less than the user meant, and says why.

`-e name=value` ends the value at the first space, and Ansible drops the rest. Tags, --limit and --start-at-task can
leave out a task that later tasks depend on.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ansible import context
from ansible.parsing.splitter import split_args

from ...module_utils._core.input import BadInput, shown
from ...module_utils._probes.declarations import THRESHOLDS
from .._settings.names import NOTIFY, is_our_variable

PLAN_TASK = "The task 'Check the settings'"
_PLAN = ("gpu_validate_plan", PLAN_TASK)
_GATE_PLAN = ("gpu_gate_plan", "The task 'Check the gate's settings'")
# For each step that depends on an earlier task: the variable in which that task registers its result, and the task.
_PREREQUISITES = {
    "verdict": _PLAN,
    "tally": _PLAN,
    "enforce": _PLAN,
    "inventory": ("gpu_facts_result", "The task 'Collect the facts'"),
    "gate_sort": _GATE_PLAN,
    "onboard_recall": _GATE_PLAN,
    "patrol_recall": _GATE_PLAN,
    "onboard_sort": _GATE_PLAN,
    "patrol_sort": _GATE_PLAN,
    "gate_decide": _GATE_PLAN,
    "gate_tally": _GATE_PLAN,
    "gate_conclude": _GATE_PLAN,
}


def _refuse_a_cut_between(word: str, next_word: str) -> None:
    """Raise BadInput if the space between these two words of one -e makes Ansible drop part of our variable."""
    name, equals, value = word.partition("=")
    next_name, next_equals, _ = next_word.partition("=")
    if not is_our_variable(name):
        return
    if not equals and next_word.startswith("="):
        raise BadInput(f"In -e, the space after {name} makes Ansible drop it. Write {name}=value.")
    if name.lower() == NOTIFY:  # The alert addresses are secret, so the error message must not quote them.
        if not (next_equals and next_name.isidentifier()):
            raise BadInput(f"In -e, a space ends the value of {name}. Put commas between its addresses.")
        return
    # In `gpu_validate_thresholds=a=1 b=2`, b=2 looks like a variable, but is meant as the dict's next entry.
    continues_a_dict = "=" in value and next_name in THRESHOLDS
    if continues_a_dict or not next_equals:
        raise BadInput(
            f"In -e, the space after {shown(value)} ends the value of {name}, and {shown(next_word)} is lost. "
            f"Leave the space out, or quote the value: -e \"{name}='a, b'\"."
        )


def refuse_cut_values(extra_vars: Iterable[str]) -> None:
    """Raise BadInput for `-e "name=a, b"` with one of our variables, where Ansible would silently drop the b."""
    for text in extra_vars:
        if text.startswith(("@", "{", "[")):  # With @file, JSON or YAML, a space does not end a value.
            continue
        words = [word.strip() for word in split_args(text) if word.strip()]
        for word, next_word in zip(words, words[1:]):
            _refuse_a_cut_between(word, next_word)


def task_skipping_options() -> list[str]:
    """Return the options on the command line that can leave tasks out, such as --tags."""
    cli = context.CLIARGS
    given = {
        "--tags": set(cli.get("tags") or ()) - {"all"},
        "--skip-tags": cli.get("skip_tags"),
        "--start-at-task": cli.get("start_at_task"),
        "--step": cli.get("step"),
    }
    return [option for option, value in given.items() if value]


def skipped_task_error(task: str) -> BadInput:
    """Return the error for a needed task that did not run. `task` describes it, and begins the message."""
    options = " or ".join(task_skipping_options())
    advice = f"Run it from its start, without {options}." if options else "Run the role from its start."
    return BadInput(f"{task} did not run, and the rest cannot do without it. {advice}")


def refuse_a_late_start(step: str, task_vars: Mapping[str, Any]) -> None:
    """Raise BadInput if the step depends on an earlier task that did not run."""
    if step in _PREREQUISITES:
        variable, task = _PREREQUISITES[step]
        if variable not in task_vars:
            raise skipped_task_error(task)


def why_nothing_ran(matched_hosts: bool) -> str:
    if matched_hosts:
        cause = f"{' or '.join(task_skipping_options())} left out every task"
    elif context.CLIARGS.get("subset"):
        cause = "--limit leaves none of the playbook's hosts (gpu_hosts, or else localhost)"
    else:
        cause = "no host matches gpu_hosts. Name an inventory with -i"
    return f"Nothing was done: {cause}. Any report that you find is an earlier run's."
