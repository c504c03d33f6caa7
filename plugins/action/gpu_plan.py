from __future__ import annotations

import secrets

from ..module_utils._findings import Json
from ..module_utils._input import BadInput, parse_integer
from ..module_utils._job.packing import pack
from ..module_utils._run import utc_now
from ..plugin_utils._play import state
from ..plugin_utils._play.action import Action
from ..plugin_utils._saved.folder import load_run
from ..plugin_utils._settings.plan import make_plan
from ..plugin_utils._settings.variables import Variables

_NEEDED_BEFORE_HOSTS = ("gpu_hosts", "gpu_validate_batch_size")
_CALLBACK_OFF = (
    "No GPU report will be written, as the callback is off. Set callbacks_enabled = fleetcheck.gpu.report in "
    "ansible.cfg, or ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report."
)


class ActionModule(Action):
    _VALID_ARGS = frozenset(["purpose"])

    def act(self, task_vars: Json, variables: Variables) -> Json:
        host, purpose = str(task_vars["inventory_hostname"]), self._task.args.get("purpose", "validate")
        place = task_vars["ansible_play_batch"].index(host)
        if batch_size := parse_integer(variables.get("gpu_validate_batch_size", 0), "gpu_validate_batch_size"):
            place %= batch_size
        plan = make_plan(variables, purpose, place, bool(self._task.check_mode), self.warn)
        plan |= {"run": state.token, "ticket": secrets.token_hex(8)}
        result: Json = {"journal": pack([{"event": "plan", "host": host, "plan": plan}])}
        if purpose == "setup":
            return result
        if state.cannot_record:
            raise BadInput(state.cannot_record)
        if not state.callback_on:
            self.warn(_CALLBACK_OFF)
        if host == task_vars["ansible_play_batch"][0]:  # Once is enough, and a large run takes seconds to read.
            for source in variables.paths("gpu_validate_baseline"):
                load_run(source)
        for name in _NEEDED_BEFORE_HOSTS:
            if name in task_vars and name in self.inventory_names(task_vars):
                raise BadInput(f"{name} has no effect in the inventory, as it shapes the play itself. Give it with -e.")
        if not self._task.check_mode:
            result["ansible_facts"] = {"gpu_verdict": {"status": "error", "run": state.run_id, "at": utc_now()}}
        return result
