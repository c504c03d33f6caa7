"""The controller's two calls to a node that is being repaired. A call that fails returns a message that says why."""

from __future__ import annotations

from typing import cast

from ansible.errors import AnsibleError

from ...module_utils._core.repair import RepairStatus, StepRequest, StepResult
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.packing import pack, unpack
from .node_action import NodeAction
from .shipment import packed_repair_code
from .validations import failure_message

_ANSWER_LIMIT_S = 35
_MOST_BYTES = 1 << 16


def _call(action: NodeAction, step: str, request: Json, keys: frozenset[str]) -> Json | str:
    try:
        result = action.call(_ANSWER_LIMIT_S, step=step, plan=pack([request]), code=packed_repair_code())
    except AnsibleError as error:  # Copying the module fails if a reboot has removed Ansible's temporary folder.
        action.forget_remote_tmp()
        result = {"msg": str(error)}
    if "answer" not in result:
        action.end_login()  # The next call must not reuse a connection from before a reboot.
        return failure_message(result)
    try:
        (answer,) = unpack(str(result["answer"]), _MOST_BYTES)
        return {key: answer[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        return f"The node's answer cannot be read: {error}"


def ask_status(action: NodeAction, host_root: str, step_id: str | None = None) -> RepairStatus | str:
    """Ask the node whether a step may be taken, and how the step with this id stands.

    Outside check mode, the node also restores whatever a killed step had changed.
    """
    request = {"host_root": host_root, "id": step_id}
    return cast("RepairStatus | str", _call(action, "node_repair_status", request, RepairStatus.__required_keys__))


def start_step(action: NodeAction, request: StepRequest) -> StepResult | str:
    """Ask the node to begin a step. After a failed call the step may still have begun; asking again is safe."""
    return cast("StepResult | str", _call(action, "node_repair_step", dict(request), StepResult.__required_keys__))
