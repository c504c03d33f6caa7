"""The memory test as a library: `run(size="2G", tests="classic")`. See docs/memtest.md."""

from __future__ import annotations

import sys
from typing import Any

from ._core.input import BadInput, parse_choice
from ._core.settings import SHARED_ARGUMENTS
from ._probes.memtest.probe import MEMTEST
from ._probes.memtest.suites import SUITES, TESTS
from ._runner.runner import run_probe

__all__ = ["BadInput", "run", "suites", "tests"]

_OPTIONS = [name for name in SHARED_ARGUMENTS | MEMTEST.options.arguments if name != "fail_on"]


def run(**options: Any) -> dict[str, Any]:
    """Test device memory and return the record that the module gpu_memtest returns. It takes that module's options.

    The drivers are called in child processes of this interpreter, so a crash or a hang does not stop the caller.
    Only bad options raise (BadInput); whatever else goes wrong is in the record.
    """
    known = {parse_choice(name, "option", _OPTIONS): value for name, value in options.items()}
    record: dict[str, Any] = run_probe(MEMTEST, {"python": sys.executable, **known})[MEMTEST.fact]
    return record


def tests() -> dict[str, str]:
    """Return a description of each test, keyed by its name."""
    return {name: test.about for name, test in TESTS.items()}


def suites() -> dict[str, list[str]]:
    """Return the names of each suite's tests in order, keyed by the suite's name."""
    return {name: list(members) for name, members in SUITES.items()}
