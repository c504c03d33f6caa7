"""A real slurmctld with no slurmd behind it.

It trusts every caller, so it gets a network namespace that holds only loopback, and its clients enter that.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
TOOLS = {
    name: shutil.which(name, path=_PATH) for name in ("slurmctld", "scontrol", "sinfo", "unshare", "nsenter", "ip")
}
_IS_ROOT = os.geteuid() == 0
_UNSHARE = [TOOLS["unshare"], "--net", "--uts", *([] if _IS_ROOT else ["--map-root-user"])]


def can_run():
    return all(TOOLS.values()) and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


class Slurm:
    def __init__(self, root, nodes, new=()):
        """`new` nodes start drained as "new node", and are in no partition yet."""
        self.root, self._process = Path(root), None
        (self.root / "state").mkdir(parents=True)
        self.environment = {"SLURM_CONF": str(self.root / "slurm.conf")}
        lines = [
            "ClusterName=test",
            "SlurmctldHost=localhost(127.0.0.1)",
            "SlurmctldPort=16817",
            "SlurmUser=root",
            "AuthType=auth/none",
            "CredType=cred/none",
            "SlurmdTimeout=0",
            "MessageTimeout=2",
            "MailProg=/bin/true",
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
            f"StateSaveLocation={self.root}/state",
            f"SlurmctldPidFile={self.root}/pid",
            *(
                f"NodeName={name} NodeAddr=127.0.0.1 Port={17000 + place} "
                + ('State=DRAIN Reason="new node"' if name in new else "State=IDLE")
                for place, name in enumerate([*nodes, *new])
            ),
            f"PartitionName=gpu Nodes={','.join(nodes)} Default=YES",
        ]
        (self.root / "slurm.conf").write_text("\n".join(lines) + "\n")

    def command(self, tool):
        as_root = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        return [TOOLS["nsenter"], f"--target={self._process.pid}", "--net", *as_root, TOOLS[tool]]

    @property
    def gate_vars(self):
        return {
            "gpu_gate_scheduler": "slurm",
            "gpu_gate_scontrol": self.command("scontrol"),
            "gpu_gate_environment": self.environment,
        }

    def run(self, tool, *arguments):
        command, environment = [*self.command(tool), *arguments], os.environ | self.environment
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    def set(self, node, state, reason):
        self.run("scontrol", "update", f"nodename={node}", f"state={state}", f"reason={reason}")

    def states(self):
        """(closed to jobs how, reason) by node. Read with sinfo, which the gate does not use."""
        listing = self.run("sinfo", "-h", "-N", "-O", "NodeList:|,StateComplete:|,Reason:")
        rows = (line.split("|", 2) for line in listing.splitlines())
        return {
            name: ("+".join(word for word in ("down", "drain") if word in state) or "open", reason.strip())
            for name, state, reason in rows
        }

    def __enter__(self):
        # Address look-ups fail unless some interface has an address other than 127.0.0.1.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && exec slurmctld -D -i"
        log = self.root / "log"
        with log.open("w") as output:
            environment = os.environ | self.environment | {"PATH": _PATH}
            self._process = subprocess.Popen(
                [*_UNSHARE, "sh", "-c", script], env=environment, stdout=output, stderr=output
            )
        for _ in range(600):
            if "Running as primary controller" in log.read_text():
                return self
            if self._process.poll() is not None:
                break
            time.sleep(0.05)
        self.__exit__()
        raise RuntimeError(f"slurmctld did not start: {log.read_text()}")

    def __exit__(self, *_error):
        self._process.kill()
        self._process.wait()
