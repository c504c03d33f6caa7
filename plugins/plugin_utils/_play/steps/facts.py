"""The steps of the playbook facts: collect each host's gpu_info, and write them all as an inventory."""

from __future__ import annotations

import os
from pathlib import Path

from ....module_utils._core.info import Info
from ....module_utils._core.input import BadInput, absolute_path
from ....module_utils._core.units import plural
from ....module_utils._core.untyped import Json
from ....module_utils._probes.declarations import parse_settings
from ....module_utils._runner.survey import SURVEY_TIMEOUT_S
from ..._report.atomic import write_atomically
from ..._report.inventory import INVENTORY_MARK, render_inventory
from ..._runs.folder import DEFAULT_DIR
from ..._settings.plan import make_plan
from ..._settings.variables import to_plain
from ..action import Action
from ..node_action import NodeAction
from ..shipment import packed_job_code

_MAX_LISTED_HOSTS = 10
_SURVEY_OPTIONS = ("python", "host_root", "timeout")  # not `gpus`, because the facts are of the whole node


def collect_facts(action: NodeAction) -> Json:
    try:
        plan = make_plan(action.variables, "validate", 0, False, action.warn)
    except BadInput as error:
        return {"failed": True, "msg": str(error), "bad_settings": True}
    # Use the first probe's options, as a validation does when it reads gpu_info.
    first = next(iter(plan["probes"].values()))
    options = {key: str(first[key]) for key in _SURVEY_OPTIONS if first.get(key)}
    # Reading the facts has two phases, the driver and then the GPUs, and each may take the whole timeout.
    limit_s = 2 * (parse_settings(first).timeout_s or SURVEY_TIMEOUT_S) + max(plan["reconnect_s"], SURVEY_TIMEOUT_S)
    return action.call(
        limit_s, step="facts", options=options, runtime_path=plan["runtime"]["path"], code=packed_job_code()
    )


def _info_in(result: Json) -> Info | None:
    """Return gpu_info from the task's result. The host's facts would not do, as they may be old ones from a cache."""
    info: Info | None = to_plain(result.get("ansible_facts", {}).get("gpu_info"))
    return info


def _is_incomplete(info: Info | None) -> bool:
    return not info or bool(info["problem"]) or any(gpu["problem"] for gpu in info["gpus"])


def _write_if_changed(path: Path, text: str, check_mode: bool) -> bool:
    """Write the inventory, and return whether it changed. Refuse to overwrite a file that a user wrote."""
    before = path.read_text(errors="replace") if path.exists() else ""
    if before and not before.startswith(INVENTORY_MARK):
        raise BadInput(f"{path} was not written by fleetcheck.gpu, and is left alone. Set gpu_facts_inventory.")
    if before != text and not check_mode:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    return before != text


def write_inventory(action: Action) -> Json:
    default = os.path.join(absolute_path(action.variables.get("gpu_report_dir", DEFAULT_DIR)), "inventory.yml")
    path = Path(absolute_path(action.variables.get("gpu_facts_inventory", default)))
    results = {name: action.raw_variables(name).get("gpu_facts_result", {}) for name in action.all_play_hosts}
    refused = [name for name, result in results.items() if result.get("bad_settings")]
    if len(refused) == len(results):  # Every host's settings were refused, so the existing inventory is kept.
        raise BadInput(str(results[refused[0]]["msg"]))
    hosts = {name: {"info": _info_in(result)} for name, result in results.items()}
    silent = [name for name, host in hosts.items() if not host["info"]]
    failing = [name for name in silent if name in refused or action.variables_of(name).flag("gpu_fail_hosts", True)]
    try:
        changed = _write_if_changed(path, render_inventory(hosts), action.check_mode)
    except OSError as error:
        raise BadInput(f"The inventory ({path}) cannot be written: {error.strerror}.") from None
    if lacking := [name for name, host in hosts.items() if _is_incomplete(host["info"])]:
        listed = ", ".join(lacking[:_MAX_LISTED_HOSTS]) + (" and more" if len(lacking) > _MAX_LISTED_HOSTS else "")
        action.warn(f"The GPU facts of {plural(len(lacking), 'host')} are missing or incomplete: {listed}.")
    remark = " (not written)" if action.check_mode else ""
    action.show(f"GPU facts of {plural(len(hosts), 'host')}: {path}{remark}")
    return {"changed": changed, "path": str(path), "failing": failing}
