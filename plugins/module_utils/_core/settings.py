"""The options that every module shares."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field

from .input import BadInput, absolute_path, parse_boolean, parse_duration, parse_list, shown
from .untyped import Json

SHARED_ARGUMENTS: Json = {
    "gpus": {"type": "list", "elements": "str"},
    "thresholds": {"type": "dict"},
    "fail_on": {"type": "str", "choices": ["fail", "warn", "never"], "default": "fail"},
    "timeout": {"type": "str"},
    "python": {"type": "path"},
    "host_root": {"type": "path", "default": "/"},
    "kernel_log": {"type": "path"},
    "allow_busy": {"type": "bool", "default": False},
}


# The argument spec of the option `xid_lookback`: how far back to read the kernel log. All probes that read the log
# share it, so that the log is read only once.
LOOKBACK_ARGUMENT: Json = {"type": "str", "default": "24h"}


def parse_lookback(value: object) -> float:
    return parse_duration(value, "xid_lookback", most=3650 * 86400)


def _expand_range(word: str) -> list[str]:
    """Turn "0-2" into ["0", "1", "2"]. Any other word is returned alone in a list."""
    span = re.fullmatch(r"(\d{1,3})-(\d{1,3})", word)
    if not span or int(span[1]) > int(span[2]):
        return [word]
    return [str(index) for index in range(int(span[1]), int(span[2]) + 1)]


@dataclass
class Settings:
    """The parsed values of SHARED_ARGUMENTS."""

    gpus: list[str]
    thresholds: Json
    timeout_s: float | None
    python: str | None
    host_root: str
    kernel_log: str | None
    allow_busy: bool
    model_thresholds: dict[str, Json] = field(default_factory=dict)
    site_checks_stop_at: float = math.inf  # when the site's own check commands must end, by time.monotonic()

    @classmethod
    def parse(cls, options: Json, thresholds: Json) -> Settings:
        """Parse the shared options, or raise BadInput. `thresholds` must be parsed already.

        This reads no file, so the controller can call it too.
        """
        gpus = [name for word in parse_list(options.get("gpus")) for name in _expand_range(word)]
        python = options.get("python")
        return cls(
            gpus=[] if [name.lower() for name in gpus] == ["all"] else gpus,
            thresholds=thresholds,
            timeout_s=None if options.get("timeout") is None else parse_duration(options["timeout"], "timeout"),
            python=absolute_path(python) if "/" in str(python) else python,
            host_root=absolute_path(options.get("host_root") or "/"),
            kernel_log=absolute_path(options["kernel_log"]) if options.get("kernel_log") else None,
            allow_busy=parse_boolean(options.get("allow_busy") or False, "allow_busy"),
        )

    def check_paths(self) -> None:
        if not os.path.isdir(self.host_root):
            raise BadInput(f"host_root is {shown(self.host_root)}, which is not a folder on this node.")
