"""A host's action whose calls go to the node's command fleetcheck-gpu through ClusterShell, and not to a module.

The steps in steps/ cannot tell it from a NodeAction, so both ways to a node share all their logic.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...module_utils._core.units import MIB, format_duration
from ...module_utils._core.untyped import Json, to_json
from ...module_utils._runner.job.packing import pack
from ...module_utils._runner.job.plan import JobPlan
from .._fanout.dispatcher import Dispatcher, GatewayFailed
from .._fanout.shell_command import MAX_OUTPUT_BYTES, NOT_FOUND, SSH_FAILED, TIMED_OUT, WRONG_USE, Access, Reply
from .fanout_access import NeedsAnsible
from .node_action import NodeAction, needs_other_nodes
from .node_command import command_release
from .validations import validation_id

_SHORT_JOB_S = 30
# What ssh says of a host that Ansible could not reach either. After any other failed login, Ansible tries its own.
_HOST_IS_DOWN = "ssh: connect to host "
_WHY_NOT_SERVED = {NOT_FOUND: "no command", WRONG_USE: "another release", SSH_FAILED: "ssh could not log in"}


@dataclass
class Fanout:
    """What the hosts of one step share. Each host has a thread, but only the one that holds `lock` runs.

    Ansible's variables and templates are not made for threads, so a host gives the lock up only while it waits.
    """

    can_fall_back: bool = False  # Whether a host that turns out to need Ansible can still go that way.
    all_start_together: bool = False  # Whether all hosts have a thread at once, and none is left to Ansible.
    dispatcher: Dispatcher = field(default_factory=Dispatcher)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()


def _failure(reply: Reply, limit_s: float) -> Json:
    """Return the result of a call that the node did not answer, worded as for a module."""
    if reply.is_cut_off:
        return {"failed": True, "msg": f"The node's answer is longer than {MAX_OUTPUT_BYTES // MIB} MiB."}
    if reply.exit_code == TIMED_OUT:
        return {"unreachable": True, "msg": f"The host gave no answer within {format_duration(limit_s)}."}
    if reply.exit_code == SSH_FAILED:
        return {"unreachable": True, "msg": f"Failed to connect to the host via ssh: {reply.text}"}
    return {"failed": True, "msg": f"fleetcheck-gpu gave no answer (exit code {reply.exit_code}). {reply.text}"}


def _why_ansible_should_try(reply: Reply) -> str | None:
    """Return why the command cannot serve the host, or None if Ansible would fare no better."""
    if reply.is_cut_off or reply.exit_code == TIMED_OUT:
        return None
    if reply.exit_code == SSH_FAILED and (reply.logged_in or _HOST_IS_DOWN in reply.text):
        return None
    if reply.exit_code in _WHY_NOT_SERVED and (reply.logged_in or reply.exit_code == SSH_FAILED):
        return _WHY_NOT_SERVED[reply.exit_code]
    return f"{'the command' if reply.logged_in else 'ClusterShell'} failed: {reply.text[-200:]}"


class FanoutAction(NodeAction):
    LONGEST_WAIT_S = 300  # Each call costs a login.
    fanout: Fanout
    access: Access

    @property
    def arguments(self) -> Json:
        return {"validation": validation_id(self.host, self.task_vars) or "", "job": {}}

    @property
    def is_local(self) -> bool:
        return False

    def call(self, limit_s: float, **options: object) -> Json:
        request = to_json({**options, "code_folder": command_release().code_folder, "check_mode": self.check_mode})
        try:
            with self.fanout.waiting():
                reply = self.fanout.dispatcher.call(self.access, request, limit_s)
        except GatewayFailed as error:
            if not error.reply.answer:
                return {"unreachable": True, "msg": str(error)}
            reply = error.reply
        if reply.answer:
            return reply.answer | {"call_s": reply.first_answer_s}
        if self.fanout.can_fall_back and (reason := _why_ansible_should_try(reply)):
            raise NeedsAnsible(reason)
        return _failure(reply, limit_s)

    def start_job(self, limit_s: float, plan: JobPlan) -> Json:
        """The installed command has the job's code already. The call waits for the job if that delays no other."""
        wait_s = 0
        if self.fanout.all_start_together:
            wait_s = self.LONGEST_WAIT_S
        elif plan["expected_s"] <= _SHORT_JOB_S and not needs_other_nodes(plan):
            wait_s = _SHORT_JOB_S
        return self.call(limit_s + wait_s, step="start", plan=pack([plan]), wait=wait_s)

    def pause(self, seconds: float) -> None:
        with self.fanout.waiting():
            time.sleep(seconds)

    def copy_folder(self, source: str, destination: str, limit_s: float) -> Json:
        raise NeedsAnsible("a wheelhouse to copy")

    def login_lasts(self, seconds: float) -> bool:
        return False

    def keep_login(self, seconds: float) -> None:
        raise NeedsAnsible("a logout would kill the job")
