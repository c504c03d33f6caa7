"""Starts a function of this package in a fresh interpreter that need not have the collection installed."""

from __future__ import annotations

import importlib
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from .._core.bytecode import cache_bytecode

_PACKAGE = __name__.rsplit(".", 2)[0]
_ALIAS = "fleetcheck_gpu"
CODE_PATH = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# The child imports this package under an alias, so that nothing else (such as Ansible) joins its import path.
# The working directory is dropped from that path, because root must not import what another user left there.
_BOOT = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import gc, importlib, types
gc.set_threshold(100_000)  # Imports make many objects and no garbage.
package = sys.modules["{_ALIAS}"] = types.ModuleType("{_ALIAS}")
package.__path__ = [sys.argv[1]]
importlib.import_module("{_ALIAS}._core.bytecode").cache_bytecode("{_ALIAS}.", moves=True)
module, name = sys.argv[2].split(":")
getattr(importlib.import_module("{_ALIAS}" + module), name)(*sys.argv[3:])
"""


def name_of(function: Callable[..., Any]) -> str:
    """Callers pass the function and not its name, because Ansible ships only imported files to the node."""
    return f"{function.__module__.removeprefix(_PACKAGE)}:{function.__name__}"


def function_named(name: str, package: str = _PACKAGE) -> Any:
    module, function = name.split(":")
    return getattr(importlib.import_module(package + module), function)


def function_under(code_path: str, name: str) -> Any:
    """From another copy of this package, which is imported as a child would."""
    package = sys.modules[_ALIAS] = types.ModuleType(_ALIAS)
    package.__path__ = [code_path]
    cache_bytecode(f"{_ALIAS}.", moves=True)
    return function_named(name, _ALIAS)


def command(python: str, function: Callable[..., Any], *arguments: str, code_path: str = CODE_PATH) -> list[str]:
    return [python, "-c", _BOOT, code_path, name_of(function), *arguments]
