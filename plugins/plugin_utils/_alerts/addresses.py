"""Reads the Apprise addresses in gpu_notify, and sends notices to them.

An address holds a password or a token, so a message names an address only by its position in the list.
"""

from __future__ import annotations

import contextlib
import json
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping

from ...module_utils._core.input import BadInput
from .._settings.names import NOTIFY
from .._settings.variables import Variables, parse_structured
from .._store.settings import read_history_settings
from . import send_one
from .notices import Notice

LIMIT_S = 30  # the time limit for all addresses together, which are tried in parallel
_MAX_ADDRESSES = 20
_BETWEEN_ADDRESSES = re.compile(r"[\s,]+(?=[A-Za-z0-9]+://)")


def _configured_addresses(variables: Variables) -> list[str]:
    try:
        value = variables.get(NOTIFY, [])
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = parse_structured(value, NOTIFY) or []
    except Exception:  # The exception's message may quote an address, so it is dropped.
        value = None
    if value is False or (isinstance(value, str) and value.strip().lower() == "false"):
        return []
    items = [value] if isinstance(value, str) else value
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise BadInput(
            f"{NOTIFY} cannot be read as a list of addresses. Check its quotes, the variables that it names, and the "
            "vault's password. It is a secret, and so is not shown."
        )
    return list(dict.fromkeys(each for item in items for each in _BETWEEN_ADDRESSES.split(item.strip()) if each))


def _start_sender(address: str, notice: Notice | None) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, send_one.__file__], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps({"address": address, "notice": notice, "limit_s": LIMIT_S}).encode())
    return process


def _exit_codes(notices: Mapping[str, Notice | None]) -> Iterator[tuple[str, int]]:
    """Run send_one.py for all addresses at once, and yield (address, exit code) as each process ends.

    An address whose notice is None is only checked. A process that runs out of time gets the code -SIGALRM.
    """
    running = {address: _start_sender(address, notice) for address, notice in notices.items()}
    deadline = time.monotonic() + LIMIT_S
    try:
        while running and time.monotonic() < deadline:
            time.sleep(0.02)
            for address in [address for address, process in running.items() if process.poll() is not None]:
                yield address, running.pop(address).returncode
    finally:
        for process in running.values():
            process.kill()
            process.wait()
    yield from ((address, -signal.SIGALRM) for address in running)


def read_addresses(variables: Variables) -> list[str]:
    """Return the addresses, after checking them without any connection. Raises BadInput for a bad address."""
    if not (addresses := _configured_addresses(variables)):
        return []
    if len(addresses) > _MAX_ADDRESSES:
        raise BadInput(f"{NOTIFY} has {len(addresses)} addresses; give at most {_MAX_ADDRESSES}.")
    if not read_history_settings(variables).path:
        raise BadInput(f"{NOTIFY} needs the history, which knows what has changed. gpu_history is off.")
    codes = dict(_exit_codes(dict.fromkeys(addresses)))
    if send_one.NO_APPRISE in codes.values():
        command = shlex.join([sys.executable, "-m", "pip", "install", "apprise"])
        raise BadInput(f"{NOTIFY} needs apprise, which this Python does not have. Run: {command}")
    for place, address in enumerate(addresses, 1):
        # A timeout here means that the controller is slow, and not that the address is bad.
        if codes[address] not in (send_one.DONE, -signal.SIGALRM):
            raise BadInput(
                f"Apprise cannot use address {place} of {NOTIFY}, which is a secret and so is not shown. "
                "To see why, run: apprise --dry-run -vv -b test ADDRESS"
            )
    return addresses


def deliver(notices: Mapping[str, Notice]) -> Iterator[tuple[str, str | None]]:
    """Send each address its notice. Yield (address, None) once it has arrived, or (address, why it has not)."""
    for address, code in _exit_codes(notices):
        if code == send_one.DONE:
            yield address, None
        elif code == -signal.SIGALRM:
            yield address, f"there was no answer in {LIMIT_S} s"
        else:
            yield address, "the service refused it, or could not be reached"
