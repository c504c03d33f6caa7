"""docs/checks.md, from the declared checks and thresholds."""

from __future__ import annotations

from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import Check
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import Threshold
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import THRESHOLDS, all_checks
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.suites import SUITES, TESTS

from .markdown import code, table

_INTRODUCTION = """\
# Checks and thresholds

A check is a rule that judges measurements. Its name does not change between releases: every finding carries it, and you
use it in [waivers](settings.md#waivers). A check marked † says that something was not tested, so it cannot be waived.
The last two columns are the usual next action and the usual [ladder](repair.md#ladders): what may cure the fault,
lightest first. A finding may give its own action and ladder, as an Xid does.
A check with no ladder neither causes a repair nor blocks one.
[Terms](terms.md) explains the words used here. `make docs` generates this page from the code.
"""
_ABOUT_THRESHOLDS = """
## Thresholds

Set a threshold as the variable `gpu_validate_<name>`, or in a module's option `thresholds`. A `max_` threshold is the
highest value that still passes, and a `min_` threshold the lowest. Percentages run from 0 to 100. A minimum between
0 and 1 percent is refused, because it was probably meant as a fraction.

| Name | Default | Meaning |
|---|---|---|
"""


def _default(threshold: Threshold[Any]) -> str:
    return "unset" if threshold.default is None else str(threshold.default).lower()


def _row(check: Check) -> str:
    thresholds = "<br>".join(f"`{each.name}` ({_default(each)})" for each in check.thresholds)
    name = f"`{check.name}`" + ("" if check.waivable else " †")
    ladder = ", ".join(f"`{remedy}`" for remedy in check.repair)
    return f"| {name} | {check.rule} | {thresholds} | {check.reason} | {check.action} | {ladder} |\n"


def _memory_tests() -> str:
    rows = [
        (f"`{name}`", test.about, code(suite for suite, members in SUITES.items() if name in members))
        for name, test in TESTS.items()
    ]
    return f"\n## Memory tests\n\n{table(('Test', 'Does', 'Suites'), rows)}"


def render() -> str:
    checks = "".join(_row(check) for _name, check in sorted(all_checks().items()))
    thresholds = "".join(f"| `{name}` | {_default(each)} | {each.meaning} |\n" for name, each in THRESHOLDS.items())
    header = (
        "\n## Checks\n\n| Check | By default | Thresholds | Reason | Action | Repair |\n|---|---|---|---|---|---|\n"
    )
    return _INTRODUCTION + header + checks + _memory_tests() + _ABOUT_THRESHOLDS + thresholds
