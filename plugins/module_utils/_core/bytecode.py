"""Caches the bytecode of this collection's modules, so that processes on the node start faster.

Python's own __pycache__ does not help: Ansible's importer writes none, and each probe job runs from a new folder.
"""

from __future__ import annotations

import importlib.util
import marshal
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import NamedTuple

from .cache import cached


class _CachingLoader(SourceFileLoader):
    shown_as: str  # the file name that tracebacks show

    def get_code(self, fullname: str) -> CodeType:
        with open(self.path, encoding="utf-8") as file:
            source = file.read()
        recipe = f"{importlib.util.MAGIC_NUMBER!r} {sys.flags.optimize} {self.shown_as}\n{source}"

        def make() -> bytes:
            return marshal.dumps(compile(source, self.shown_as, "exec", dont_inherit=True))

        code: CodeType = marshal.loads(cached("bytecode", recipe, make))
        return code


class _Finder(NamedTuple):
    prefixes: tuple[str, ...]
    moves: bool

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None, /) -> ModuleSpec | None:
        if not (name.startswith(self.prefixes) and path):
            return None
        stem = os.path.join(next(iter(path)), name.rpartition(".")[2])
        for file in filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")):
            loader = _CachingLoader(name, file)
            loader.shown_as = f"<{name}>" if self.moves else file
            return importlib.util.spec_from_file_location(name, file, loader=loader)
        return None


def cache_bytecode(*prefixes: str, moves: bool = False) -> None:
    """Cache the bytecode of modules whose names start with one of the prefixes.

    Set `moves` if their folder changes from run to run. The folder is then left out of the cache key.
    """
    sys.meta_path.insert(0, _Finder(prefixes, moves))
