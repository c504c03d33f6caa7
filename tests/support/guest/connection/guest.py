"""Ansible's connection to the QEMU guest, which has no network. It hands each command to call_server.py as files."""

import contextlib
import secrets
import shlex
import time
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: guest
short_description: Run commands in the tests' QEMU guest
description: Run commands in the tests' QEMU guest.
author: []
options:
  folder:
    description: The shared folder that the guest's call server watches.
    vars:
      - name: guest_calls
"""
_CONNECT_TIMEOUT_S = 10


class Connection(ConnectionBase):
    transport = "guest"
    has_pipelining = always_pipeline_modules = True

    def _connect(self):
        return self

    def close(self):
        pass

    def reset(self):
        pass

    def is_pipelining_enabled(self, wrap_async=False):
        return True

    def exec_command(self, cmd, in_data=None, sudoable=True):
        folder = Path(self.get_option("folder"))
        call, boot = folder / secrets.token_hex(8), (folder / "boot").read_text()
        call.with_suffix(".stdin").write_bytes(in_data or b"")
        call.write_text(cmd)
        waiting, deadline = call.rename(call.with_suffix(".waiting")), time.monotonic() + _CONNECT_TIMEOUT_S
        while not call.with_suffix(".status").exists():
            if (folder / "boot").read_text() != boot:
                raise AnsibleConnectionFailure("The guest closed the connection.")
            if time.monotonic() > deadline:
                with contextlib.suppress(FileNotFoundError):  # The guest has taken the call.
                    waiting.unlink()
                    raise AnsibleConnectionFailure("The guest does not answer.")
            time.sleep(0.1)
        status, stdout, stderr = (call.with_suffix(end).read_bytes() for end in (".status", ".stdout", ".stderr"))
        return int(status), stdout, stderr

    def put_file(self, in_path, out_path):
        status, _stdout, stderr = self.exec_command(f"cat >{shlex.quote(out_path)}", Path(in_path).read_bytes())
        assert status == 0, stderr

    def fetch_file(self, in_path, out_path):
        status, stdout, stderr = self.exec_command(f"cat {shlex.quote(in_path)}")
        assert status == 0, stderr
        Path(out_path).write_bytes(stdout)
