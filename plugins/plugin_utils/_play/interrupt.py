"""After Ctrl-C: stop the jobs that this run left on its nodes."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_TIMEOUT_S = 120
_REPEATED = {"inventory": "--inventory", "extra_vars": "--extra-vars", "vault_ids": "--vault-id"}
_REPEATED |= {"vault_password_files": "--vault-password-file"}
_SINGLE = {
    "remote_user": "--user",
    "connection": "--connection",
    "private_key_file": "--private-key",
    "timeout": "--timeout",
    "become_method": "--become-method",
    "become_user": "--become-user",
    "become_password_file": "--become-password-file",
    "connection_password_file": "--connection-password-file",
    "ssh_common_args": "--ssh-common-args",
    "ssh_extra_args": "--ssh-extra-args",
}


def _same_access(cli: Mapping[str, Any]) -> list[str]:
    arguments = [f"{flag}={value}" for key, flag in _REPEATED.items() for value in cli.get(key) or ()]
    arguments += [f"{flag}={cli[key]}" for key, flag in _SINGLE.items() if cli.get(key)]
    return [*arguments, f"--forks={max(cli.get('forks') or 0, 25)}"] + ["--become"] * bool(cli.get("become"))


def cancel_jobs(cli: Mapping[str, Any], hosts: list[str], token: str, become: bool) -> bool:
    """Run playbook cancel as this run was run. Passwords that were typed in cannot be passed on."""
    with contextlib.suppress(OSError, subprocess.SubprocessError, KeyboardInterrupt):
        with tempfile.TemporaryDirectory(prefix="fleetcheck-cancel-") as folder:
            limit = Path(folder, "hosts")
            limit.write_text("\n".join(hosts) + "\n")
            variables = json.dumps({"gpu_hosts": "all:localhost", "gpu_cancel_run": token})
            command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.cancel", *_same_access(cli)]
            command += [f"--limit=@{limit}", f"--extra-vars={variables}"] + ["--become"] * become
            ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
        return ended.returncode == 0
    return False
