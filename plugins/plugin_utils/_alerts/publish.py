"""After a run has gone into the history: writes fleet.prom, and tells each address what has changed.

<history>.alerts: what each address has been told, and which hosts have left the inventory.

Neither follows from the saved runs, so it is kept beside the history, where a rebuild leaves it alone.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import secrets
import stat
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypedDict

import msgspec

from .._report.atomic import write_atomically
from .._report.files import describe_error
from .._runs.codec import decode, encode
from .._runs.run import Run
from .._settings.names import NOTIFY
from .._store.history import History
from .addresses import LIMIT_S, deliver
from .metrics import FILE, write_metrics
from .nodes import Node, nodes_in
from .notices import Notice, Told, notice_for, troubles_of

_LONGEST_WAIT_S = 4 * LIMIT_S  # for other runs, which hold the lock while they send


class _Saved(TypedDict):
    salt: str
    told: dict[str, Told]  # by the address's digest
    retired: dict[str, str]  # by host: when it was last validated. A later validation brings it back.


class AlertsFile:
    def __init__(self, history: Path, warn: Callable[[str], None]) -> None:
        """Use it under the `lock`."""
        self._path, self._mode = history.with_name(f"{history.name}.alerts"), stat.S_IMODE(history.stat().st_mode)
        saved: _Saved = {"salt": secrets.token_hex(16), "told": {}, "retired": {}}
        try:
            saved = msgspec.convert(decode(self._path.read_bytes()), _Saved)
        except FileNotFoundError:
            pass
        except (ValueError, msgspec.ValidationError):
            warn(f"{self._path} is damaged, and is written anew. The next notice names every unfit node again.")
        self._salt, self.told, self.retired = saved["salt"], saved["told"], saved["retired"]

    def digest(self, address: str) -> str:
        """It is slow to compute, because an address can hold a short password."""
        return hashlib.pbkdf2_hmac("sha256", address.encode(errors="surrogatepass"), self._salt.encode(), 50_000).hex()

    def save(self) -> None:
        saved: _Saved = {"salt": self._salt, "told": self.told, "retired": self.retired}
        write_atomically(self._path, [encode(saved)], self._mode, despite_the_umask=True)


@contextlib.contextmanager
def lock(history: Path) -> Iterator[None]:
    """Runs take turns, so that no news is sent twice and no older fleet.prom replaces a newer one."""
    mode = stat.S_IMODE(history.stat().st_mode)
    descriptor = os.open(f"{history}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
    try:
        with contextlib.suppress(PermissionError):  # It is another user's.
            os.fchmod(descriptor, mode)
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another run holds {history}.lock") from None
                time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _retired(nodes: list[Node], known: dict[str, str], run: Run, inventory: Collection[str]) -> dict[str, str]:
    """A host is retired once the inventory that it was validated with lacks it. Another inventory says nothing."""
    invocations = (host.plan["invocation"] for host in run.hosts.values())
    sources = next((invocation["inventory"] for invocation in invocations if invocation), None)
    retired, listed = {}, frozenset(inventory)
    for node in (node for node in nodes if node.name not in listed):
        at = node.status["validated_at"]
        if known.get(node.name) == at or (listed and sources and sources == node.status["inventory"]):
            retired[node.name] = at
    return retired


def publish(
    history: History,
    run: Run,
    folder: Path,
    inventory: Collection[str],
    addresses: list[str],
    warn: Callable[[str], None],
) -> None:
    """`folder` is the run's. What is left undone here, the next run does."""
    with lock(history.path):
        with history.state() as state:
            nodes, counter, sequence = nodes_in(state), state.counter, state.sequence
        notes = AlertsFile(history.path, warn)
        notes.retired = _retired(nodes, notes.retired, run, inventory)
        nodes = [node for node in nodes if node.name not in notes.retired]
        digests = {address: notes.digest(address) for address in addresses}

        def write() -> None:
            # A run that sends nothing does not know which addresses are still in use.
            told = [notes.told[each] for each in digests.values()] if digests else notes.told.values()
            try:
                write_metrics(folder.parent, nodes, sum(each["is_undelivered"] for each in told))
            except OSError as error:  # The notices go out all the same.
                warn(f"{folder.parent / FILE} could not be written: {describe_error(error)}.")

        troubles = {node.name: own for node in nodes if (own := troubles_of(node))}
        up_to_date = Told(troubles=troubles, counter=counter, sequence=sequence, is_undelivered=False)
        began = run.header["began"].get(counter, 0)
        notices: dict[str, Notice] = {}
        for address, digest in digests.items():
            told = notes.told.setdefault(digest, {**up_to_date, "troubles": {}, "sequence": began})
            if notice := notice_for(nodes, told, counter, str(folder)):
                notices[address] = notice
            else:
                notes.told[digest] = up_to_date
        if digests:
            for digest in notes.told.keys() - digests.values():  # It was taken out of the list, or mended.
                notes.told[digest] = {**notes.told[digest], "is_undelivered": False}
        write()
        notes.save()
        for address, why_not in deliver(notices):
            digest = digests[address]
            notes.told[digest] = {**notes.told[digest], "is_undelivered": True} if why_not else up_to_date
            notes.save()
            if why_not:
                place = addresses.index(address) + 1
                warn(f"The notice did not reach address {place} of {NOTIFY}: {why_not}. The next run tries again.")
        if notices:
            write()
