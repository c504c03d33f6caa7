"""The lock that lets one run of the playbook repair work on a history at a time. Cron may start the next run early."""

from __future__ import annotations

import fcntl
import os

from . import store


def take_repair_lock() -> None:
    """Lock the file that the step repair_plan has named. The lock lasts until this process ends, however it ends."""
    if not (wanted := store.REPAIR_LOCK.read()):
        return
    try:
        wanted.path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(wanted.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o660)
    except OSError as error:
        store.REPAIR_LOCK.write(wanted._replace(error=f"{wanted.path} cannot be opened: {error.strerror}."))
        return
    try:
        # Unlike flock, lockf is not inherited by Ansible's forks, which may outlive a controller that was killed.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        store.REPAIR_LOCK.write(wanted._replace(state="held"))
    except (BlockingIOError, PermissionError):
        store.REPAIR_LOCK.write(wanted._replace(state="taken_by_another_run"))
