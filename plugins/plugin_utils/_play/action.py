"""The base of the two internal action plugins, gpu_controller_step and gpu_node_step.

A task names one *step* in its argument `step`. A step is a plain function in steps/, which takes the action and
returns the task's result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, TypeVar, cast

from ansible import context
from ansible.utils.display import Display

from ...module_utils._core.input import BadInput, parse_choice
from ...module_utils._core.untyped import Json
from .._settings.variables import Variables, to_plain
from .ansible_adapter import AdaptedAction, TaskFailed, extra_vars_hidden, matching_hosts, task_variables
from .command_line import refuse_a_late_start, refuse_cut_values

OUT_OF_MEMORY = "The controller ran out of memory. Use fewer forks, or validate the fleet in parts (docs/scale.md)."
_Action = TypeVar("_Action", bound="Action")


class Action(AdaptedAction):
    """Runs one step, and gives that step access to the play, its hosts and their variables."""

    NEEDS_CONNECTION = False
    STEPS: ClassVar[Mapping[str, Callable[[Any], Json]]]

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._use_variables(task_vars or {})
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

    def _use_variables(self, task_vars: Json) -> None:
        self.task_vars = task_vars
        self.variables = Variables(task_vars, self.template, self.extra_names)

    def for_host(self, host: str, action_class: type[_Action]) -> _Action:
        """Return the action that this task would have on another host, for a step that runs once for all hosts."""
        host_vars = task_variables(self.task, host)
        host_vars["ansible_search_path"] = self.task_vars["ansible_search_path"]  # Lookups find their files by this.
        action = self.copy_as(action_class, host_vars)
        action._use_variables(host_vars)
        return action

    @property
    def extra_names(self) -> Collection[str]:
        """The names of the variables that were given with -e."""
        return cast(Json, self.task.get_variable_manager().extra_vars).keys()

    @property
    def arguments(self) -> Json:
        return cast(Json, self.task.args)

    @property
    def host(self) -> str:
        return str(self.task_vars["inventory_hostname"])

    @property
    def batch_hosts(self) -> list[str]:
        """The hosts of the play's current batch that have not failed. Without `serial` there is one batch."""
        return list(map(str, self.task_vars["ansible_play_batch"]))

    @property
    def all_play_hosts(self) -> list[str]:
        """All of the play's hosts, including those that have failed and those of other batches."""
        return list(map(str, self.task_vars["ansible_play_hosts_all"]))

    @property
    def is_first_host(self) -> bool:
        return bool(self.host == self.task_vars["ansible_play_batch"][0])

    @property
    def check_mode(self) -> bool:
        return bool(self.task.check_mode)

    @property
    def play(self) -> Any:
        return self.task.get_play()

    @property
    def hosts_run_in_step(self) -> bool:
        """Whether the play's strategy has every host finish a task before any host starts the next."""
        return not str(self.play.strategy).endswith(("free", "host_pinned"))

    def raw_variables(self, host: str) -> Json:
        """Return a host's inventory variables, facts and registered results, with no template evaluated."""
        return cast(Json, self.task_vars["hostvars"].raw_get(host))

    def variables_of(self, host: str) -> Variables:
        """Return the variables that this task would have on another host, for a step that runs once for all hosts."""
        host_vars = task_variables(self.task, host)
        return Variables(host_vars, self.templar_for(host_vars).template)

    def variables_without_extra(self, names: Collection[str]) -> Variables:
        """Return the variables that this task would have if -e had not given these names."""
        with extra_vars_hidden(self.task, names):
            host_vars = task_variables(self.task, self.host)
        templar = self.templar_for(host_vars)

        def template(written: Any) -> Any:
            # Hide the -e values here too, because a template that reads `hostvars` looks the variables up again.
            with extra_vars_hidden(self.task, names):
                return to_plain(templar.template(written))

        return Variables(host_vars, template)

    def hosts_matching(self, pattern: object, *, within_limit: bool = False) -> list[str]:
        """Return the inventory's hosts that match a pattern. --limit is ignored, unless `within_limit` is set."""
        return matching_hosts(self.play, pattern, within_limit=within_limit)

    def inventory_names(self) -> set[str]:
        """Return the names of the variables that this host has from the inventory, and not from -e or the play."""
        return set(self.raw_variables(self.host)) - set(self.extra_names)

    def variables_not_from_the_inventory(self) -> Variables:
        from_inventory = self.inventory_names()
        given = {name: self.task_vars[name] for name in self.task_vars if name not in from_inventory}
        return Variables(given, self.template, self.extra_names)

    @staticmethod
    def warn(message: str) -> None:
        Display().warning(message)

    @staticmethod
    def show(text: str) -> None:
        Display().display(text)
