"""A private cache folder on the node, for compiled GPU kernels, Python bytecode and the BMC's answers.

The cache only saves time. If the folder is missing or cannot be trusted, the work is done again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable

from .trust import first_untrusted_path

VARIABLE = "FLEETCHECK_GPU_CACHE"
_UNUSED_KEPT_S = 30 * 86400
_DIGEST_BYTES = hashlib.sha256().digest_size


def is_private(path: str) -> bool:
    """Whether the path is a folder that only this user can enter. In /var/tmp, another user could have made it."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


@functools.cache
def _make_private_folder(parent: str) -> str | None:
    path = os.path.abspath(f"{parent}/fleetcheck-gpu-cache-{os.geteuid()}")
    with contextlib.suppress(OSError):
        os.mkdir(path, 0o700)
    return path if is_private(path) and not first_untrusted_path(path) else None


@functools.cache  # Clean up only once in each process.
def _remove_unused_files(folder: str) -> None:
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            if time.time() - os.lstat(f"{folder}/{name}").st_mtime > _UNUSED_KEPT_S:
                os.unlink(f"{folder}/{name}")


def _cache_path(kind: str, recipe: str) -> str | None:
    # The home folder is avoided, because it may be read-only or on a file server that hangs.
    folder = _make_private_folder(os.environ.get(VARIABLE) or "/var/tmp")
    # Check again on each use: a cleaner of temporary files may have removed the folder, and another user replaced it.
    if not (folder and is_private(folder)):
        return None
    return f"{folder}/{hashlib.sha256(recipe.encode(errors='surrogateescape')).hexdigest()}.{kind}"


def _with_digest(path: str, content: bytes) -> bytes:
    """Prefix the content with a hash of the file's name and content, so that a damaged file can be recognised."""
    return hashlib.sha256(os.path.basename(path).encode() + content).digest() + content


def read_cache(kind: str, recipe: str) -> bytes | None:
    if path := _cache_path(kind, recipe):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            saved = file.read()
            if saved == _with_digest(path, saved[_DIGEST_BYTES:]):
                os.utime(file.fileno())
                return saved[_DIGEST_BYTES:]
    return None


def write_cache(kind: str, recipe: str, content: bytes) -> None:
    if path := _cache_path(kind, recipe):
        with contextlib.suppress(OSError), open(path, "wb") as file:
            file.write(_with_digest(path, content))
            _remove_unused_files(os.path.dirname(path))


def cached(kind: str, recipe: str, make: Callable[[], bytes]) -> bytes:
    """Return the cached bytes, or call `make` and cache its result.

    `recipe` is the cache key, so it must contain everything that the result depends on. `kind` is the file's extension.
    """
    content = read_cache(kind, recipe)
    if content is None:
        content = make()
        write_cache(kind, recipe, content)
    return content
