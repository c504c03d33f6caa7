"""The controller's two calls to a node that is being repaired."""

from __future__ import annotations

import re
from typing import cast

from ansible.errors import AnsibleError

from ...module_utils._core.repair import NoAnswer, RepairStatus, StepRequest, StepResult
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.packing import pack, unpack
from .node_action import NodeAction
from .shipment import packed_repair_code
from .validations import failure_message

_ANSWER_LIMIT_S = 35
_MOST_BYTES = 1 << 16
# Ansible calls these failures "unreachable" too, although a running sshd gave them.
_SIGN_OF_LIFE = re.compile(r"host key|permission denied|authentication|password|temporary directory", re.IGNORECASE)


def _call(action: NodeAction, step: str, request: Json, keys: frozenset[str]) -> Json | NoAnswer:
    try:
        result = action.call(_ANSWER_LIMIT_S, step=step, plan=pack([request]), code=packed_repair_code())
    except AnsibleError as error:  # Copying the module fails if a reboot has removed Ansible's temporary folder.
        action.forget_remote_tmp()
        result = {"msg": str(error)}
    if "answer" not in result:
        action.end_login()  # The next call must not reuse a connection from before a reboot.
        is_unreachable = bool(result.get("unreachable")) and not _SIGN_OF_LIFE.search(str(result.get("msg")))
        return NoAnswer(failure_message(result), is_unreachable)
    try:
        (answer,) = unpack(str(result["answer"]), _MOST_BYTES)
        return {key: answer[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        return NoAnswer(f"The node's answer cannot be read: {error}")


def ask_status(action: NodeAction, host_root: str, step_id: str | None = None) -> RepairStatus | NoAnswer:
    """Ask the node whether a step may be taken, and how the step with this id stands.

    Outside check mode, the node also restores whatever a killed step had changed.
    """
    request = {"host_root": host_root, "id": step_id}
    return cast("RepairStatus | NoAnswer", _call(action, "node_repair_status", request, RepairStatus.__required_keys__))


def start_step(action: NodeAction, request: StepRequest) -> StepResult | NoAnswer:
    """Ask the node to begin a step. After a failed call the step may still have begun; asking again is safe."""
    return cast("StepResult | NoAnswer", _call(action, "node_repair_step", dict(request), StepResult.__required_keys__))
