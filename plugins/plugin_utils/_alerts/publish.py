"""Writes fleet.prom and sends the notices, after a run has been saved in the history.

The file <history>.alerts records what each address has been told, and which hosts have left the inventory. The saved
runs do not have these facts, so the file is kept beside the history, where rebuilding the history does not touch it.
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
from .nodes import FleetNode, fleet_nodes
from .notices import LastTold, Notice, notice_for, troubles_of
from .repair_news import news_keys

_LONGEST_WAIT_S = 4 * LIMIT_S  # how long to wait for the lock, which other runs hold while they send


class _AlertsJson(TypedDict):
    salt: str
    told: dict[str, LastTold]  # what each address in gpu_notify was last told, keyed by a hash of the address
    # Hosts that have left the inventory, each with the time of its last validation. A newer validation brings it back.
    retired: dict[str, str]


class AlertsFile:
    """The contents of <history>.alerts. Read and save it only while holding `lock`."""

    def __init__(self, history: Path, warn: Callable[[str], None]) -> None:
        self._path, self._mode = history.with_name(f"{history.name}.alerts"), stat.S_IMODE(history.stat().st_mode)
        saved: _AlertsJson = {"salt": secrets.token_hex(16), "told": {}, "retired": {}}
        try:
            saved = msgspec.convert(decode(self._path.read_bytes()), _AlertsJson)
        except FileNotFoundError:
            pass
        except (ValueError, msgspec.ValidationError):
            warn(f"{self._path} is damaged, and is written anew. The next notice names every unfit node again.")
        self._salt, self.told, self.retired = saved["salt"], saved["told"], saved["retired"]

    def digest(self, address: str) -> str:
        """Return a hash to store in place of the secret address. It is slow, so that a password is hard to guess."""
        return hashlib.pbkdf2_hmac("sha256", address.encode(errors="surrogatepass"), self._salt.encode(), 50_000).hex()

    def save(self) -> None:
        saved: _AlertsJson = {"salt": self._salt, "told": self.told, "retired": self.retired}
        write_atomically(self._path, [encode(saved)], self._mode, despite_the_umask=True)


@contextlib.contextmanager
def lock(history: Path) -> Iterator[None]:
    """Let one run publish at a time, so that no notice is sent twice and no older fleet.prom replaces a newer file."""
    mode = stat.S_IMODE(history.stat().st_mode)
    descriptor = os.open(f"{history}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
    try:
        with contextlib.suppress(PermissionError):  # chmod fails if another user created the lock file.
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


def _retired_hosts(
    nodes: list[FleetNode], known: dict[str, str], run: Run, inventory: Collection[str]
) -> dict[str, str]:
    """Return the hosts that have left the inventory, each with the time of its last validation.

    A host has left only if this run has the same inventory files as the host's last validation, and they lack the host.
    """
    invocations = (host.plan["invocation"] for host in run.hosts.values())
    sources = next((invocation["inventory"] for invocation in invocations if invocation), None)
    retired, listed = {}, frozenset(inventory)
    for node in nodes:
        if node.name in listed:
            continue
        at = node.status["validated_at"]
        if known.get(node.name) == at or (listed and sources and sources == node.status["inventory"]):
            retired[node.name] = at
    return retired


def _nothing_told(nodes: list[FleetNode], run: Run, counter: str | None) -> LastTold:
    """Return the state of a new address. What had ended before this run began is no news to it."""
    repairs = {}
    for node in nodes:
        ended = [each for each in node.repairs if each["back_at"] and each["back_at"] < run.header["started_at"]]
        if ended:
            repairs[node.name] = news_keys(ended)
    sequence = run.header["began"].get(counter, 0)
    return LastTold(troubles={}, repairs=repairs, counter=counter, sequence=sequence, is_undelivered=False)


def publish(
    history: History,
    run: Run,
    folder: Path,
    inventory: Collection[str],
    addresses: list[str],
    warn: Callable[[str], None],
) -> None:
    """Write fleet.prom beside the run's `folder`, and send the notices. The next run retries a notice that fails."""
    with lock(history.path):
        with history.state() as state:
            nodes, counter, sequence = fleet_nodes(state), state.counter, state.sequence
        alerts_file = AlertsFile(history.path, warn)
        alerts_file.retired = _retired_hosts(nodes, alerts_file.retired, run, inventory)
        nodes = [node for node in nodes if node.name not in alerts_file.retired]
        digests = {address: alerts_file.digest(address) for address in addresses}

        def write_fleet_prom() -> None:
            # Count the undelivered notices of the addresses in gpu_notify. If this run has none, count all saved ones.
            told = [alerts_file.told[each] for each in digests.values()] if digests else alerts_file.told.values()
            try:
                write_metrics(folder.parent, nodes, sum(each["is_undelivered"] for each in told))
            except OSError as error:  # The notices must still be sent.
                warn(f"{folder.parent / FILE} could not be written: {describe_error(error)}.")

        troubles = {node.name: node_troubles for node in nodes if (node_troubles := troubles_of(node))}
        repairs = {node.name: news_keys(node.repairs) for node in nodes if node.repairs}
        up_to_date = LastTold(
            troubles=troubles, repairs=repairs, counter=counter, sequence=sequence, is_undelivered=False
        )
        notices: dict[str, Notice] = {}
        for address, digest in digests.items():
            told = alerts_file.told.setdefault(digest, _nothing_told(nodes, run, counter))
            if notice := notice_for(nodes, told, counter, str(folder)):
                notices[address] = notice
            else:
                alerts_file.told[digest] = up_to_date
        if digests:
            for digest in alerts_file.told.keys() - digests.values():  # The address is no longer in gpu_notify.
                alerts_file.told[digest] = {**alerts_file.told[digest], "is_undelivered": False}
        write_fleet_prom()
        alerts_file.save()
        for address, why_not in deliver(notices):
            digest = digests[address]
            alerts_file.told[digest] = {**alerts_file.told[digest], "is_undelivered": True} if why_not else up_to_date
            alerts_file.save()
            if why_not:
                place = addresses.index(address) + 1
                warn(f"The notice did not reach address {place} of {NOTIFY}: {why_not}. The next run tries again.")
        if notices:
            write_fleet_prom()
