"""A real OpenSSH server on a high port of the loopback interface, with keys of its own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from pathlib import Path

from tests.support.paths import STARTUP

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    def __init__(self, root):
        self.root, self.port, self._process = Path(root), free_port(), None
        self.root.mkdir(parents=True, exist_ok=True)
        # A socket's path may have only 107 characters, and a test's own folder can take nearly all of them.
        self._sockets = tempfile.mkdtemp(prefix="ssh-", dir="/tmp")
        weakref.finalize(self, shutil.rmtree, self._sockets, ignore_errors=True)
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.root / key], check=True)
        (self.root / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(self.root / 'host_key.pub').read_text()}")
        (self.root / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.root}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {self.root}/user_key.pub\nStrictModes no\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nUsePAM no\nMaxStartups 200\nMaxSessions 200\n"
            f"Subsystem sftp internal-sftp\nSetEnv HOME={self.root} PYTHONPATH={STARTUP} "
            f"FLEETCHECK_TEST_BYTECODE={os.environ.get('FLEETCHECK_TEST_BYTECODE', '')}\n"
        )

    @property
    def host_vars(self):
        return {
            "ansible_host": "127.0.0.1",
            "ansible_port": self.port,
            "ansible_user": getpass.getuser(),
            "ansible_ssh_private_key_file": f"{self.root}/user_key",
            "ansible_ssh_common_args": f"-F /dev/null -o UserKnownHostsFile={self.root}/known_hosts",
            "ansible_remote_tmp": f"{self.root}/tmp",
            "ansible_control_path_dir": self._sockets,
        }

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen([SSHD, "-D", "-f", self.root / "config", "-E", self.root / "log"])
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        raise RuntimeError(f"sshd did not start: {(self.root / 'log').read_text()}")

    def cpu_s(self):
        """The CPU time of the logins that have ended, with all that they ran."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def _sessions(self, parent):
        for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{child}/comm").read_text().startswith("sshd"):
                    yield child
                    yield from self._sessions(child)

    def freeze(self):
        """Make the open connections go silent, as when a node loses power. New connections still work."""
        subprocess.run(["kill", "-STOP", *self._sessions(self._process.pid)], check=True)

    def stop(self):
        """Stop listening, and drop the connections that are open."""
        if self._process:
            sessions = list(self._sessions(self._process.pid))
            self._process.terminate()
            self._process.wait()
            self._process = None
            if sessions:
                subprocess.run(["kill", "-KILL", *sessions], capture_output=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_error):
        self.stop()
