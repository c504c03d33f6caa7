"""This user's private folder on the node for what is slow to make again: compiled kernels, bytecode, the BMC's answers.

Nothing depends on it. Where it cannot be had or trusted, the work is simply done again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable

from .._core.trust import first_untrusted_path

VARIABLE = "FLEETCHECK_GPU_CACHE"
_UNUSED_KEPT_S = 30 * 86400
_DIGEST_BYTES = hashlib.sha256().digest_size


def is_private(path: str) -> bool:
    """Anyone can put a folder of a known name in a temporary folder."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


@functools.cache
def _folder_under(parent: str) -> str | None:
    path = os.path.abspath(f"{parent}/fleetcheck-gpu-cache-{os.geteuid()}")
    with contextlib.suppress(OSError):
        os.mkdir(path, 0o700)
    return path if is_private(path) and not first_untrusted_path(path) else None


@functools.cache  # Once in a process is enough.
def _remove_the_unused(folder: str) -> None:
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            if time.time() - os.lstat(f"{folder}/{name}").st_mtime > _UNUSED_KEPT_S:
                os.unlink(f"{folder}/{name}")


def _path(kind: str, recipe: str) -> str | None:
    # Not under home, which may be read-only, or on a file server that does not answer.
    folder = _folder_under(os.environ.get(VARIABLE) or "/var/tmp")
    # A cleaner of temporary files may have removed the folder since, and anyone could then make another.
    if not (folder and is_private(folder)):
        return None
    return f"{folder}/{hashlib.sha256(recipe.encode(errors='surrogateescape')).hexdigest()}.{kind}"


def _sealed(path: str, content: bytes) -> bytes:
    """A file starts with a digest of its name and content. So one that is damaged, or half written, is never used."""
    return hashlib.sha256(os.path.basename(path).encode() + content).digest() + content


def read_cache(kind: str, recipe: str) -> bytes | None:
    if path := _path(kind, recipe):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            saved = file.read()
            if saved == _sealed(path, saved[_DIGEST_BYTES:]):
                os.utime(file.fileno())
                return saved[_DIGEST_BYTES:]
    return None


def write_cache(kind: str, recipe: str, content: bytes) -> None:
    if path := _path(kind, recipe):
        with contextlib.suppress(OSError), open(path, "wb") as file:
            file.write(_sealed(path, content))
            _remove_the_unused(os.path.dirname(path))


def cached(kind: str, recipe: str, make: Callable[[], bytes]) -> bytes:
    """`recipe` holds all that the result depends on."""
    content = read_cache(kind, recipe)
    if content is None:
        content = make()
        write_cache(kind, recipe, content)
    return content
