"""Gathers the calls that many threads make into waves, and runs each wave with ClusterShell (see run_wave.py)."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...module_utils._core.input import BadInput
from ...module_utils._core.processes import terminate_with_descendants
from .shell_command import Access, Gateway, Reply, shell_command

_WAVE_SCRIPT = os.path.join(os.path.dirname(__file__), "run_wave.py")
# A wave starts once at most one other is logging in from the same machine. With more, some logins would time out.
_WAVE_SIZE = 25
# Starting a wave costs as much CPU as a login, so one that is not full waits for more calls: longer if others log in.
_GATHER_S, _GATHER_IF_BUSY_S = 0.2, 5.0
_GATEWAY_ALLOWANCE_S = 30  # for a gateway to begin its commands, and to report those that have timed out


def require_clustershell() -> None:
    if importlib.util.find_spec("ClusterShell") is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "ClusterShell"])
        raise BadInput(f"gpu_fanout needs ClusterShell, which this Python does not have. Run: {command}")


class GatewayFailed(Exception):
    """The last of a node's gateways has failed. `reply` has what the node had answered by then."""

    def __init__(self, gateway: Gateway, reply: Reply) -> None:
        super().__init__(f"Its gateway {gateway.name} has failed. {reply.text or 'It gave no answer.'}")
        self.reply = reply


@dataclass
class _Call:
    command: str
    request: str
    limit_s: float
    reply: Reply = field(default_factory=Reply)
    ended: threading.Event = field(default_factory=threading.Event)


class _Logins:
    """Counts, by gateway, the calls that have begun and have neither logged in nor ended."""

    def __init__(self) -> None:
        self.changed = threading.Condition()  # It also guards each route's waiting calls.
        self.counts: Counter[Gateway | None] = Counter()


class _Route:
    """The calls that go through one gateway, or with None those that the controller makes itself."""

    def __init__(self, gateway: Gateway | None, logins: _Logins) -> None:
        self._gateway, self._changed, self._logins = gateway, logins.changed, logins.counts
        self._waiting: list[_Call] = []
        threading.Thread(target=self._start_waves, daemon=True).start()

    def run(self, call: _Call) -> Reply:
        with self._changed:
            self._waiting.append(call)
            self._changed.notify_all()
        call.ended.wait()
        return call.reply

    def _has_a_full_wave(self) -> bool:
        return len(self._waiting) >= _WAVE_SIZE

    def _start_waves(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting and self._logins[self._gateway] <= _WAVE_SIZE)
                self._changed.wait_for(self._has_a_full_wave, _GATHER_S)
                self._changed.wait_for(lambda: self._has_a_full_wave() or not self._logins.total(), _GATHER_IF_BUSY_S)
                calls, self._waiting = self._waiting[:_WAVE_SIZE], self._waiting[_WAVE_SIZE:]
                self._logins[self._gateway] += len(calls)
            if calls:
                threading.Thread(target=self._run_wave, args=[calls], daemon=True).start()

    def _end_login(self) -> None:
        with self._changed:
            self._logins[self._gateway] -= 1
            self._changed.notify_all()

    def _run_wave(self, calls: list[_Call]) -> None:
        error = ""
        try:
            error = self._run_clustershell(calls)
        except (OSError, ValueError) as failure:
            error = str(failure)
        finally:
            for call in calls:
                if not call.ended.is_set():
                    call.reply.add_line(error)
                    self._end(call)
            if self._gateway and not any(call.reply.logged_in or call.reply.exit_code is not None for call in calls):
                self._give_up_waiting_calls(calls[0].reply.text)

    def _give_up_waiting_calls(self, error: str) -> None:
        """The gateway has failed. Calls that wait for it would only keep their threads from other hosts."""
        with self._changed:
            calls, self._waiting = self._waiting, []
        for call in calls:
            call.reply.add_line(error)
            call.ended.set()

    def _run_clustershell(self, calls: list[_Call]) -> str:
        """Run the calls, and end each as soon as its command ends. Return the last line of ClusterShell's errors."""
        by_label = {f"node{index}": call for index, call in enumerate(calls)}
        commands = {label: [call.command, call.request] for label, call in by_label.items()}
        wave = json.dumps({"gateway": self._gateway and self._gateway._asdict(), "commands": commands})
        with (
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            subprocess.Popen(
                [sys.executable, _WAVE_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            ) as process,
            # Each command prints a line as it begins, so a gateway that gives none is not running them.
            _stopped_after(_GATEWAY_ALLOWANCE_S, process.pid) as first_line,
            _stopped_after(max(call.limit_s for call in calls) + _GATEWAY_ALLOWANCE_S, process.pid),
        ):
            assert process.stdin
            assert process.stdout
            for call in calls:
                call.reply.sent_at = time.monotonic()
            with process.stdin:
                process.stdin.write(wave)
            for label, line in map(json.loads, process.stdout):
                if label in by_label:
                    first_line.cancel()
                    self._note(by_label[label], line)
                else:  # The line is about the gateway, and so about every call.
                    for call in calls:
                        self._note(call, line)
            errors.seek(0)
            return errors.read().strip().rpartition("\n")[2]

    def _note(self, call: _Call, line: str | None) -> None:
        if call.ended.is_set():
            return
        if line is None:
            self._end(call)
            return
        was_logging_in = not call.reply.logged_in
        call.reply.add_line(line)
        if was_logging_in and call.reply.logged_in:
            self._end_login()

    def _end(self, call: _Call) -> None:
        if not call.reply.logged_in:
            self._end_login()
        call.ended.set()


@contextlib.contextmanager
def _stopped_after(seconds: float, pid: int) -> Iterator[threading.Timer]:
    timer = threading.Timer(seconds, terminate_with_descendants, [pid])
    timer.daemon = True
    timer.start()
    try:
        yield timer
    finally:
        timer.cancel()


class Dispatcher:
    """Many threads may use `call` at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logins = _Logins()
        self._routes: dict[Gateway | None, _Route] = {}
        self._call_counts: Counter[Gateway] = Counter()
        self._failed_at: dict[Gateway, float] = defaultdict(float)

    def _route(self, gateway: Gateway | None) -> _Route:
        with self._lock:
            if gateway not in self._routes:
                self._routes[gateway] = _Route(gateway, self._logins)
            return self._routes[gateway]

    def _gateways_in_order(self, gateways: tuple[Gateway, ...]) -> list[Gateway]:
        """Put the least used gateway first, and those that have failed last."""
        with self._lock:
            ordered = sorted(gateways, key=lambda gateway: (self._failed_at[gateway], self._call_counts[gateway]))
            self._call_counts[ordered[0]] += 1
            return ordered

    def call(self, access: Access, request: str, limit_s: float) -> Reply:
        """Give `request` to the node's fleetcheck-gpu, and wait for its reply. Raises GatewayFailed."""
        command = shell_command(access, limit_s)
        if not access.gateways:
            return self._route(None).run(_Call(command, request, limit_s))
        for gateway in self._gateways_in_order(access.gateways):
            reply = self._route(gateway).run(_Call(command, request, limit_s))
            if reply.exit_code is not None or reply.is_cut_off:
                return reply
            with self._lock:
                self._failed_at[gateway] = time.monotonic()
            if reply.logged_in:  # The node may have acted on the request, so it must not get it twice.
                break
        raise GatewayFailed(gateway, reply)
