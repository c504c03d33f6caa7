"""The only file that uses Ansible's private attributes, so a new ansible-core can break only this one.

Ansible has no public way to reach an action's task and connection, the inventory, or a play's task tree.
tests/unit/test_architecture.py keeps such uses out of all other files.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from ansible.errors import AnsibleActionFail
from ansible.playbook.block import Block
from ansible.plugins.action import ActionBase
from ansible.release import __version__ as ANSIBLE_VERSION
from ansible.template import Templar

from ...module_utils._core.untyped import Json

_Action = TypeVar("_Action", bound=ActionBase)


class AdaptedAction(ActionBase):
    """Ansible's ActionBase, with public names for the private members that our actions need."""

    VALID_ARGUMENTS: ClassVar[frozenset[str]] = frozenset()  # If this is empty, a task may have any argument.
    NEEDS_CONNECTION: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._VALID_ARGS, cls._requires_connection = cls.VALID_ARGUMENTS, cls.NEEDS_CONNECTION

    @property
    def task(self) -> Any:
        return self._task

    @property
    def connection(self) -> Any:
        return self._connection

    def template(self, value: Any) -> Any:
        """Evaluate the templates in a value with this task's variables."""
        return self._templar.template(value)

    def templar_for(self, variables: Json) -> Templar:
        return Templar(loader=self._loader, variables=variables)

    def copy_as(self, action_class: type[_Action], variables: Json) -> _Action:
        """Return an action of another class for the same task, whose templates use these variables."""
        templar = self.templar_for(variables)
        parts = (self._task, self._connection, self._play_context, self._loader, templar, self._shared_loader_obj)
        return cast(_Action, action_class(*parts))

    def execute_module(self, task_vars: Json, name: str | None = None, arguments: Json | None = None) -> Json:
        """Run a module on the host. By default that is the task's own module, with the task's arguments."""
        return dict(self._execute_module(name, arguments, task_vars=task_vars))

    def execute_action(self, task_vars: Json, name: str, arguments: Json) -> Json:
        """Run another action plugin, such as `copy`, over this action's connection."""
        task = self._task.copy()
        task.args = arguments
        action = self._shared_loader_obj.action_loader.get(
            name,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return dict(action.run(task_vars=task_vars))

    def remove_remote_tmp(self) -> None:
        """Remove the temporary folder that Ansible has made on the host for this task, if there is one."""
        self._remove_tmp_path(self._connection._shell.tmpdir)

    def forget_remote_tmp(self) -> None:
        """Have the next module call make a new temporary folder on the host."""
        self._connection._shell.tmpdir = None


class TaskFailed(AnsibleActionFail):
    """Fails a task with the given result, so that its message is printed only once.

    From 2.19 on, Ansible adds the key `exception` to a failed result that an action returns. For that key it prints
    the message a second time, with an excerpt of the task's source.
    """

    omit_exception_key = True

    def __init__(self, result: Json) -> None:
        given = dict(result)
        super().__init__(str(result["msg"]), result=given)
        given.pop("exception", None)  # Older releases of Ansible put an empty traceback there.


class HostResult(NamedTuple):
    """What Ansible tells a callback when a task has ended on one host."""

    host: str
    task: Any
    content: Json


def host_result(result: Any) -> HostResult:
    """Unpack the object that Ansible passes to a callback. Before 2.19 its attributes are private."""
    if hasattr(type(result), "host"):
        return HostResult(str(result.host.name), result.task, result.result)
    return HostResult(str(result._host.name), result._task, result._result)


def play_id(play: Any) -> str:
    """Return an id that all of a play's batches share under `serial`."""
    return str(play._uuid)


def matching_hosts(play: Any, pattern: object, *, within_limit: bool = False) -> list[str]:
    """Return the inventory's hosts that match a pattern. --limit is ignored, unless `within_limit` is set."""
    inventory = play.get_variable_manager()._inventory
    hosts = inventory.get_hosts(pattern, ignore_limits=not within_limit, ignore_restrictions=True)
    return [str(host.name) for host in hosts]


def play_has_hosts(play: Any) -> bool:
    """Whether the play's pattern matches a host that is within --limit."""
    return bool(play.get_variable_manager()._inventory.get_hosts(play.hosts))


def task_variables(task: Any, host: str) -> Json:
    """Return the variables that a task would have on a host, with their templates not yet evaluated."""
    manager = task.get_variable_manager()
    return cast(Json, manager.get_vars(task.get_play(), manager._inventory.get_host(host), task))


def _never_a_template(values: Json) -> Json:
    """Before 2.19, Ansible evaluates the templates in any text that is not marked as unsafe."""
    if tuple(map(int, ANSIBLE_VERSION.split(".")[:2])) >= (2, 19):
        return values
    from ansible.utils.unsafe_proxy import wrap_var

    return cast(Json, wrap_var(values))


def register(play: Any, host: str, name: str, result: Json) -> None:
    """Set a host's variable, as the task keyword `register` does."""
    manager = play.get_variable_manager()
    own_name = manager._inventory.get_host(host).name  # An inventory's 127.0.0.1 also stands for localhost.
    manager.set_nonpersistent_facts(own_name, {name: _never_a_template(result)})


def set_facts(play: Any, host: str, facts: Json) -> None:
    """Set a host's facts, in the fact cache too. Ansible never takes a fact for a template."""
    play.get_variable_manager().set_host_facts(host, dict(facts))


@contextlib.contextmanager
def extra_vars_hidden(task: Any, names: Collection[str]) -> Iterator[None]:
    """Within this block, Ansible looks variables up as if -e had not given these names."""
    manager = task.get_variable_manager()
    given = manager.extra_vars
    manager._extra_vars = {name: value for name, value in given.items() if name not in names}
    try:
        yield
    finally:
        manager._extra_vars = given


def _flattened(tasks_and_blocks: Iterable[Any]) -> Iterator[Any]:
    for item in tasks_and_blocks:
        if isinstance(item, Block):
            yield from _flattened([*item.block, *item.rescue, *item.always])
        else:
            yield item


def _tasks_before_and_after(task: Any) -> tuple[list[Any], list[Any]]:
    """Return the tasks that the play lists before this task, and the tasks that it lists after it."""
    # A task from include_tasks or include_role is not in the play's list, so look for the including task too.
    own_ids = set()
    ancestor = task
    while ancestor:
        own_ids.add(ancestor._uuid)
        ancestor = ancestor._parent
    tasks = list(_flattened(task.get_play().compile()))
    before = list(itertools.takewhile(lambda other: other._uuid not in own_ids, tasks))
    return before, tasks[len(before) + 1 :]


def _without_collection(name: object) -> str:
    return str(name).rpartition(".")[2]


def _role_of(task: Any) -> str:
    """Return the short name of the role that the task includes, or else of the role that it belongs to."""
    return _without_collection(getattr(task, "_role_name", None) or (task._role.get_name() if task._role else ""))


def is_right_before_the_gate(task: Any, task_vars: Json) -> bool:
    """Whether the role gpu_gate comes directly after this task's role, and no tag or condition can skip its end."""
    play = task.get_play()
    for later in _tasks_before_and_after(task)[1]:
        if _role_of(later) not in ("gpu_validate", "gpu_gate"):
            return False
        includes_the_whole_gate = getattr(later, "_from_files", None) == {} and _role_of(later) == "gpu_gate"
        if includes_the_whole_gate or later.args.get("step") == "gate_conclude":
            has_no_condition_of_its_own = all(condition in task.when for condition in later.when)
            return has_no_condition_of_its_own and bool(later.evaluate_tags(play.only_tags, play.skip_tags, task_vars))
    return False


def follows_role(task: Any, role: str) -> bool:
    """Whether the play imports or includes the role before this task, even if the role was then skipped."""
    return role in map(_role_of, _tasks_before_and_after(task)[0])


def precedes_role(task: Any, role: str) -> bool:
    """Whether the play imports or includes the role after this task."""
    return role in map(_role_of, _tasks_before_and_after(task)[1])


def later_modules(task: Any) -> set[str]:
    """Return the short names of the modules that the play calls after this task."""
    return {_without_collection(later.action) for later in _tasks_before_and_after(task)[1]}
