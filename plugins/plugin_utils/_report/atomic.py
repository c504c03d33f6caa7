"""Writes a file so that a reader finds it whole or not at all."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path


def write_atomically(
    path: Path, text: Iterable[str | bytes], mode: int = 0o666, despite_the_umask: bool = False
) -> None:
    # The temporary file is hidden, because Ansible may be reading the folder as an inventory.
    # Mode "x" refuses a path that exists, so the write cannot follow a symbolic link.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", buffering=1 << 18, opener=functools.partial(os.open, mode=mode)) as file:
            if despite_the_umask:
                with contextlib.suppress(PermissionError):  # Some file systems have no modes.
                    os.fchmod(file.fileno(), mode)
            pieces = [text] if isinstance(text, str) else text
            file.writelines(
                each.encode(errors="backslashreplace") if isinstance(each, str) else each for each in pieces
            )
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
