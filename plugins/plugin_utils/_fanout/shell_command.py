"""The shell command that logs in to one node and calls its fleetcheck-gpu, and the meaning of that command's output."""

from __future__ import annotations

import contextlib
import math
import shlex
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._core.units import MIB
from ...module_utils._core.untyped import Json, from_json
from ...module_utils._runtime.command_lookup import ANSWER_PREFIX, NAME

# Exit codes: of fleetcheck-gpu for a wrong use, of `timeout`, of a shell that finds no program, and of ssh itself.
WRONG_USE, TIMED_OUT, NOT_FOUND, SSH_FAILED = 64, 124, 127, 255
MAX_OUTPUT_BYTES = 4 * MIB
_LOGGED_IN, _EXIT_PREFIX = f"{NAME} logged in", f"{NAME} exit "
_KEPT_TEXT_LENGTH = 400


class Gateway(NamedTuple):
    name: str
    ssh: tuple[str, ...]  # the ssh command, up to and including the address
    python: str


class Access(NamedTuple):
    """How to reach one node's fleetcheck-gpu."""

    ssh: tuple[str, ...]
    sudo: tuple[str, ...]  # empty without `become`
    command_path: str | None  # gpu_runtime_command, if that is a path
    gateways: tuple[Gateway, ...]  # any of these will do


def _path_for_the_shell(path: str) -> str:
    return '"$HOME"' + shlex.quote(path[1:]) if path.startswith("~/") else shlex.quote(path)


def _script_for_the_node(command_path: str | None) -> str:
    paths = [command_path, f"{command_path}/{NAME}"] if command_path else []
    paths += [f"~/.local/bin/{NAME}", f"/usr/local/bin/{NAME}"]
    # Root runs only a file that root owns. -O tests whether this user owns it.
    is_usable = '[ -f "$path" ] && [ -x "$path" ] && { [ -O "$path" ] || [ "$(id -u)" -gt 0 ]; }'
    candidates = " ".join(map(_path_for_the_shell, paths))
    return f'for path in {candidates}; do if {is_usable}; then exec "$path" step; fi; done; exit {NOT_FOUND}'


def shell_command(access: Access, limit_s: float) -> str:
    """Return the command. It limits its own time and output, so that those limits hold on a gateway too."""
    on_the_node = shlex.join([*access.sudo, "/bin/sh", "-c", _script_for_the_node(access.command_path)])
    ssh = shlex.join([*access.ssh, f"echo; echo {_LOGGED_IN}; {on_the_node}"])
    timed = f'timeout --foreground --kill-after=5 {math.ceil(limit_s)} {ssh}; printf "\\n{_EXIT_PREFIX}%s\\n" $?'
    return f"echo; {{ {timed}; }} 2>&1 | stdbuf -o0 head -c {MAX_OUTPUT_BYTES}"


@dataclass
class Reply:
    """What has come of one command so far."""

    sent_at: float = field(default_factory=time.monotonic)
    logged_in: bool = False
    answer: Json = field(default_factory=dict)  # The node may answer in parts, which are joined here.
    first_answer_s: float = 0
    exit_code: int | None = None  # None if the output was cut off, or the gateway failed.
    text: str = ""  # the end of all other output, such as an error of ssh or sudo
    length: int = 0

    @property
    def is_cut_off(self) -> bool:
        return self.length >= MAX_OUTPUT_BYTES // 2 and self.exit_code is None

    def add_line(self, line: str) -> None:
        self.length += len(line) + 1
        if line == _LOGGED_IN:
            self.logged_in, self.text = True, ""
        elif line.startswith(ANSWER_PREFIX):
            with contextlib.suppress(ValueError, TypeError, RecursionError):  # The line may have been cut off.
                self.answer |= from_json(line.removeprefix(ANSWER_PREFIX))
            self.first_answer_s = self.first_answer_s or time.monotonic() - self.sent_at
        elif line.startswith(_EXIT_PREFIX):
            with contextlib.suppress(ValueError):
                self.exit_code = int(line.removeprefix(_EXIT_PREFIX))
        else:
            self.text = f"{self.text} {line[-_KEPT_TEXT_LENGTH:]}".strip()[-_KEPT_TEXT_LENGTH:]
