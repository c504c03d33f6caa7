"""Removes possible secrets from what goes to a vendor.

They may be in the user's own commands, such as site checks, in their output, and in NCCL's environment variables.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from ....module_utils._core.finding import BEFORE_OUTPUT
from ....module_utils._core.untyped import Json

_CHECKS, _ENVIRONMENT = "site_checks", "nccl_environment"
_LIBRARY_PREFIXES = ("NCCL_", "CUDA_", "FI_", "OFI_", "UCX_", "SHARP_", "MLX5_", "LD_")
_LIKE_A_SECRET = re.compile(
    r"token|secret|passw|credential|authorization|bearer|(api|access|private).?key|://[^/\s]*@", re.IGNORECASE
)
_WHERE_THE_OUTPUT_IS = "Its output is in report.html."


def without_output(text: str) -> str:
    """Cut the output of a site check from a finding's message, or from any text that quotes such a message."""
    before, quotes, _output = text.partition(BEFORE_OUTPUT)
    return f"{before} {_WHERE_THE_OUTPUT_IS}" if quotes else text


def without_any_output(value: object) -> object:
    """Copy a part of report.json without the site checks' output. Any string in the report may quote a finding."""
    if isinstance(value, Mapping):
        shown = {key: without_any_output(member) for key, member in value.items()}
        if isinstance(checks := shown.get(_CHECKS), list):
            shown[_CHECKS] = [
                each | {"output": _WHERE_THE_OUTPUT_IS} if each.get("output") else each for each in checks
            ]
        return shown
    if isinstance(value, (list, tuple)):
        return list(map(without_any_output, value))
    return without_output(value) if isinstance(value, str) else value


def for_a_vendor(options: Json) -> tuple[Json, list[str]]:
    """Return the options or parameters that a vendor may see, and the names of the withheld environment variables."""
    shown, withheld = {key: value for key, value in options.items() if key != _CHECKS}, []
    if environment := options.get(_ENVIRONMENT):
        settings = environment if isinstance(environment, Mapping) else {_ENVIRONMENT: environment}
        shown[_ENVIRONMENT] = {
            name: value
            for name, value in settings.items()
            if name.startswith(_LIBRARY_PREFIXES) and not _LIKE_A_SECRET.search(f"{name}={value}")
        }
        withheld = [name for name in settings if name not in shown[_ENVIRONMENT]]
    return shown, withheld
