"""Tells that a saved run is as this very code left it. Its records then need no checking, and no judging again.

The seal is the SHA-256 of all lines before the last, and of the rules' source. It guards against slips, not forgery.
"""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ...module_utils._worker.bootstrap import CODE_PATH

_LONGEST_LAST_LINE = 1000
_BLOCK = 1 << 20


@functools.cache
def rules_digest() -> bytes:
    paths = sorted(map(str, Path(CODE_PATH).rglob("*.py")))
    return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).digest()


def seal_of(digest: hashlib._Hash) -> str:
    sealed = digest.copy()
    sealed.update(rules_digest())
    return sealed.hexdigest()


class Checked(NamedTuple):
    sha256: str  # of the whole file
    is_sealed: bool


def check(path: Path) -> Checked:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size - _LONGEST_LAST_LINE
        while left > 0 and (block := file.read(min(left, _BLOCK))):
            digest.update(block)
            left -= len(block)
        *others, last = file.readlines() or [b""]
    digest.update(b"".join(others))
    is_sealed = b'"seal":' in last and f'"seal":"{seal_of(digest)}"'.encode() in last
    digest.update(last)
    return Checked(digest.hexdigest(), is_sealed)
