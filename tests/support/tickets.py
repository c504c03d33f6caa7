"""Uses a ticket as its reader would: finds a block of it, or runs its command in a shell."""

import os
import shlex
import subprocess
import sys

from tests.support.command import COMMAND

PROGRAMS = {"ansible-playbook": [sys.executable, "-m", "ansible", "playbook"], "fleetcheck-gpu": COMMAND}


def paste(fleet, ticket, program, more=""):
    """Run the ticket's one line that calls `program`, with the arguments `more` added."""
    (line,) = (line for line in ticket.splitlines() if line.startswith(f"  {program} "))
    script = f'{program}() {{ {shlex.join(PROGRAMS[program])} "$@"; }}\n{line} {more}'
    environment = os.environ | fleet.environment | {"HOME": str(fleet.root)}
    return subprocess.run(
        ["bash", "-c", script], cwd=fleet.root, env=environment, input="", capture_output=True, text=True
    )


def block(text, start):
    (only,) = (each for each in text.split("\n\n") if each.startswith(start))
    return only
