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

# The child's program. It imports module_utils under an alias, so that Ansible's own folders stay off sys.path.
# It drops the working directory from sys.path, because root must not import what another user left there.
_BOOT = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import gc, importlib, types
gc.set_threshold(100_000)  # Imports make many objects but no garbage, so collecting would only slow them.
package = sys.modules["{_ALIAS}"] = types.ModuleType("{_ALIAS}")
package.__path__ = [sys.argv[1]]
importlib.import_module("{_ALIAS}._core.bytecode").cache_bytecode("{_ALIAS}.", moves=True)
module, name = sys.argv[2].split(":")
getattr(importlib.import_module("{_ALIAS}" + module), name)(*sys.argv[3:])
"""


def name_of(function: Callable[..., Any]) -> str:
    """Return "module:function". Callers must import the function, because Ansible ships only imported files."""
    return f"{function.__module__.removeprefix(_PACKAGE)}:{function.__name__}"


def function_named(name: str, package: str = _PACKAGE) -> Any:
    module, function = name.split(":")
    return getattr(importlib.import_module(package + module), function)


def function_under(code_path: str, name: str) -> Any:
    """Return the named function from the copy of module_utils at `code_path`."""
    package = sys.modules[_ALIAS] = types.ModuleType(_ALIAS)
    package.__path__ = [code_path]
    cache_bytecode(f"{_ALIAS}.", moves=True)
    return function_named(name, _ALIAS)


def command(python: str, function: Callable[..., Any], *arguments: str, code_path: str = CODE_PATH) -> list[str]:
    """Return the command line that calls the function with these arguments."""
    return [python, "-c", _BOOT, code_path, name_of(function), *arguments]
