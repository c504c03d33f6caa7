"""What the two action plugins share. Each runs one of its steps, which are plain functions of the action.

Fails a task so that its message is printed once.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, cast

from ansible import context
from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase
from ansible.template import Templar
from ansible.utils.display import Display

from ...module_utils._core.input import BadInput, parse_choice
from ...module_utils._core.untyped import Json
from .._settings.variables import Variables, to_plain
from .command_line import refuse_a_late_start, refuse_cut_values


class TaskFailed(AnsibleActionFail):
    """From 2.19 on, Ansible prints a failed result's message a second time, with an excerpt of the task's source.

    It does so for a result with the key `exception`, which it adds to any that an action returns.
    """

    omit_exception_key = True

    def __init__(self, result: Json) -> None:
        given = dict(result)
        super().__init__(str(result["msg"]), result=given)
        given.pop("exception", None)  # Older releases put an empty traceback there.


OUT_OF_MEMORY = "The controller ran out of memory. Use fewer forks, or validate the fleet in parts (docs/scale.md)."


class Action(ActionBase):
    _requires_connection = False
    STEPS: ClassVar[Mapping[str, Callable[[Any], Json]]]

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        self.variables = Variables(self.task_vars, self._templar.template, self.extra_names)
        try:
            name = parse_choice(self.arguments.get("step"), "step", self.STEPS)
            refuse_cut_values(context.CLIARGS.get("extra_vars") or ())
            refuse_a_late_start(name, self.task_vars)
            result = {"changed": False, **self.STEPS[name](self)}
        except BadInput as error:
            result = {"changed": False, "failed": True, "msg": str(error)}
        except MemoryError:
            result = {"changed": False, "failed": True, "msg": OUT_OF_MEMORY}
        if result.get("failed") and result.get("msg") and "exception" not in result:
            raise TaskFailed(result)
        return result

    @property
    def extra_names(self) -> Collection[str]:
        """Of the variables from -e."""
        return cast(Json, self._task.get_variable_manager().extra_vars).keys()

    @property
    def arguments(self) -> Json:
        return cast(Json, self._task.args)

    @property
    def host(self) -> str:
        return str(self.task_vars["inventory_hostname"])

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    @property
    def task(self) -> Any:
        return self._task

    @property
    def play(self) -> Any:
        return self._task.get_play()

    def raw_variables(self, host: str) -> Json:
        """A host's inventory variables, facts and registered results, not templated."""
        return cast(Json, self.task_vars["hostvars"].raw_get(host))

    def variables_of(self, host: str) -> Variables:
        """As this task would see them on another host, for a step that runs only once."""
        manager = self._task.get_variable_manager()
        host_vars = manager.get_vars(self.play, manager._inventory.get_host(host), self._task)
        return Variables(host_vars, Templar(loader=self._loader, variables=host_vars).template)

    def variables_without_extra(self, names: Collection[str]) -> Variables:
        """As this task would see them if -e had not given these."""
        manager = self._task.get_variable_manager()
        given = manager.extra_vars

        def without_them(read: Callable[[], Any]) -> Any:
            manager._extra_vars = {name: value for name, value in given.items() if name not in names}
            try:
                return read()
            finally:
                manager._extra_vars = given

        host_vars = without_them(
            lambda: manager.get_vars(self.play, manager._inventory.get_host(self.host), self._task)
        )
        templar = Templar(loader=self._loader, variables=host_vars)
        # A template may read hostvars, which asks the manager again.
        return Variables(host_vars, lambda written: without_them(lambda: to_plain(templar.template(written))))

    def hosts_matching(self, pattern: object) -> list[str]:
        return [str(host.name) for host in self._task.get_variable_manager()._inventory.get_hosts(pattern, True, True)]

    def hosts_within_limit(self, pattern: object) -> list[str]:
        return [str(host.name) for host in self._task.get_variable_manager()._inventory.get_hosts(pattern, False, True)]

    def inventory_names(self) -> set[str]:
        """The variables that this host has from the inventory, and not from -e or the play."""
        return set(self.raw_variables(self.host)) - set(self.extra_names)

    def variables_not_from_the_inventory(self) -> Variables:
        inherited = self.inventory_names()
        given = {name: self.task_vars[name] for name in self.task_vars if name not in inherited}
        return Variables(given, self._templar.template, self.extra_names)

    @staticmethod
    def warn(message: str) -> None:
        Display().warning(message)

    @staticmethod
    def show(text: str) -> None:
        Display().display(text)
