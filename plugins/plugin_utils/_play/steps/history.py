"""The step of the playbook history."""

from __future__ import annotations

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ..._report.text import one_line
from ..._runs.folder import new_run_id
from ..._settings.names import near_misses
from ..._settings.variables import Variables, structured
from ..._store.database import set_aside
from ..._store.history import History
from ..._store.settings import read_history_settings
from ..action import Action


def required_history(action: Action) -> History:
    settings = read_history_settings(action.variables)
    if not (history := History.of(settings, action.warn)):
        raise BadInput("gpu_history is off, so there is no history to read.")
    if not history.has_a_source:
        raise BadInput(f"There is no history at {history.path}, and no saved run in {settings.report_dir}.")
    return history


def _names(variables: Variables) -> list[str]:
    given = variables.get("gpu_history_of", [])
    given = structured(given, "gpu_history_of") if str(given).lstrip().startswith("[") else given
    names = given if isinstance(given, list) else str(given or "").split(",")
    return [str(name).strip() for name in names if str(name).strip()]


def tell_history(action: Action) -> Json:
    for message in near_misses(action.variables):
        action.warn(message)
    history, rebuild = required_history(action), action.variables.flag("gpu_history_rebuild", False)
    if rebuild and action.check_mode:
        return {"changed": True, "msg": f"{history.path} would be built again from the saved runs."}
    if rebuild:
        if not history.has_saved_runs:
            raise BadInput("gpu_report_dir holds no saved run to build the history from. Nothing was changed.")
        if aside := set_aside(history.path, new_run_id()):
            action.show(f"The earlier file is kept as {aside}.")
    lines = list(map(one_line, history.tell(_names(action.variables))))
    action.show("\n".join(lines).rstrip())
    return {"changed": rebuild, "lines": lines}
