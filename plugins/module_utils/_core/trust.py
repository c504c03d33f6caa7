"""Keeps root from running code that another user could have written or replaced."""

from __future__ import annotations

import os
import stat

_MAX_LINKS = 40
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def _is_closed_to_others(folder: str) -> bool:
    """Whether other users cannot enter this folder or one above it, as with /root.

    If so, the permissions of the files below it do not matter.
    """
    return folder != "/" and (not os.lstat(folder).st_mode & 0o011 or _is_closed_to_others(os.path.dirname(folder)))


def first_untrusted_path(path: str, *, may_be_absent: bool = False) -> str | None:
    """Return the first folder or file along this absolute path that a user other than root owns or can write to.

    Return None if there is none, or if we are not root. A missing folder or file is returned too, because another user
    could create it. To check a folder before creating it, set may_be_absent, and check again without it afterwards.
    """
    if os.geteuid() != 0:
        return None
    current, remaining, links = "/", path.split("/"), 0
    while remaining:
        # Symlinks in `current` are already resolved, so normpath handles ".." correctly.
        step = os.path.normpath(os.path.join(current, remaining.pop(0)))
        try:
            status = os.lstat(step)
        except OSError:
            return None if may_be_absent else step
        if status.st_uid != 0 or links > _MAX_LINKS:
            return step
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(step)
            if os.path.isabs(target):
                current = "/"
            remaining = target.split("/") + remaining
            links += 1
            continue
        # In a sticky folder such as /tmp others can add entries, but cannot replace root's.
        passing_through = status.st_mode & stat.S_ISVTX and any(part not in ("", ".") for part in remaining)
        if status.st_mode & _OTHERS_WRITE and not (passing_through or _is_closed_to_others(current)):
            return step
        current = step
    return None
