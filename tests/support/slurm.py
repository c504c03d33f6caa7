"""A real slurmctld with no slurmd behind it.

It trusts every caller, so it gets a network namespace that holds only loopback, and its clients enter that.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
TOOLS = {
    name: shutil.which(name, path=_PATH)
    for name in ("slurmctld", "scontrol", "sinfo", "salloc", "squeue", "unshare", "nsenter", "ip")
}
_IS_ROOT = os.geteuid() == 0
_UNSHARE = [TOOLS["unshare"], "--net", "--uts"]
if not _IS_ROOT:
    _UNSHARE.append("--map-root-user")

# Slurm gives no job to a node that refuses connections. So a listener plays the nodes: it never answers, and Slurm
# waits for MessageTimeout.
_NODES_PORT = 17000
_SILENT_NODES = f"import signal, socket; s = socket.create_server(('127.0.0.1', {_NODES_PORT})); signal.pause()"

LOW_GPU_COUNT = "gres/gpu count reported lower than configured (7 < 8)"  # Slurm's reason after an invalid registration

_SCONTROL_WITH_ACCOUNTING = """\
#!/bin/sh
[ "$*" = "show config" ] || exec {scontrol} "$@"
{scontrol} show config | sed s,accounting_storage/none,accounting_storage/slurmdbd,
"""
# It takes only the query that was tried on slurmdbd 22.05, and answers as that did.
_SACCTMGR = """\
#!/bin/sh
query="--noheader --parsable2 show event All_Time Format=NodeName,Start,End,Reason Clusters=test Nodes="
nodes=$(echo "$*" | sed -n "s/^$query\\([a-z0-9,]*\\)$/\\1/p")
[ -n "$nodes" ] && [ "$SLURM_TIME_FORMAT" = %s ] || { echo "unknown query: $*" >&2; exit 1; }
[ -e "$0.events" ] || { echo "sacctmgr: error: Sending PersistInit msg: Connection refused" >&2; exit 1; }
grep -E "^($(echo "$nodes" | tr , '|'))[|]" "$0.events" || true
"""


def can_run():
    return all(TOOLS.values()) and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def controller_settings(root):
    return [
        "ClusterName=test",
        "SlurmctldHost=localhost(127.0.0.1)",
        "SlurmctldPort=16817",
        "SlurmUser=root",
        "AuthType=auth/none",
        "CredType=cred/none",
        "SlurmdTimeout=0",
        "MailProg=/bin/true",
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
        f"StateSaveLocation={root}/state",
        f"SlurmctldPidFile={root}/pid",
    ]


class Accounting:
    """An scontrol that says that the cluster has accounting, and a stand-in for sacctmgr beside it."""

    def __init__(self, slurm):
        folder = slurm.root / "bin"
        folder.mkdir()
        self.scontrol, self._events = folder / "scontrol", folder / "sacctmgr.events"
        self.scontrol.write_text(_SCONTROL_WITH_ACCOUNTING.format(scontrol=shlex.join(slurm.command("scontrol"))))
        (folder / "sacctmgr").write_text(_SACCTMGR)
        for program in folder.iterdir():
            program.chmod(0o755)
        self.gate_vars = {"gpu_gate_scontrol": str(self.scontrol)}
        self.record()

    def record(self, *events):
        """Each event is `node|start|end|reason`."""
        self._events.write_text("".join(f"{event}\n" for event in events))

    def stop(self):
        self._events.unlink()


class Slurm:
    def __init__(self, root, nodes, new=(), with_gpus=()):
        """Nodes in `new` start drained as "new node", and are in no partition. Nodes in `with_gpus` have a GRES."""
        self.root, self._process, self._nodes = Path(root), None, None
        (self.root / "state").mkdir(parents=True)
        self.environment = {"SLURM_CONF": str(self.root / "slurm.conf")}
        lines = [*controller_settings(self.root), "MessageTimeout=600"]
        if with_gpus:
            lines.append("GresTypes=gpu")
        for name in (*nodes, *new):
            gres = "Gres=gpu:1 " if name in with_gpus else ""
            state = 'State=DRAIN Reason="new node"' if name in new else "State=IDLE"
            lines.append(f"NodeName={name} NodeAddr=127.0.0.1 Port={_NODES_PORT} {gres}{state}")
        lines.append(f"PartitionName=gpu Nodes={','.join(nodes)} Default=YES")
        (self.root / "slurm.conf").write_text("\n".join(lines) + "\n")

    def command(self, tool):
        as_root = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        return [TOOLS["nsenter"], f"--target={self._process.pid}", "--net", *as_root, TOOLS.get(tool, tool)]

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

    def listing(self):
        """The bytes that scontrol shows of all nodes, without the states and times that a drain changes."""
        command = [*self.command("scontrol"), "show", "nodes"]
        listing = subprocess.run(command, env=os.environ | self.environment, capture_output=True, check=True).stdout
        return re.sub(rb"(State|LastBusyTime)=\S+", b"", listing)

    def comment(self, node):
        """For a node that has no field after its comment."""
        return self.run("scontrol", "show", "node", node).partition("\n   Comment=")[2].removesuffix("\n\n")

    def job_on(self, node):
        """Return a command that asks for a real allocation. It fails at once if the node takes no job."""
        return [*self.command("salloc"), "--no-shell", "--immediate=1", f"--nodelist={node}"]

    def allocate(self, node):
        return subprocess.run(self.job_on(node), env=os.environ | self.environment, capture_output=True).returncode == 0

    def running(self):
        """The nodes that have a running job."""
        return sorted(self.run("squeue", "-h", "--states=running", "--format=%N").split())

    def reservations(self):
        listing = self.run("scontrol", "--oneliner", "show", "reservations")
        return [line for line in listing.splitlines() if "State=ACTIVE" in line]

    def states(self):
        """Return each node's (state, reason). The state is "open", "down", "drain" or "down+drain".

        This reads sinfo, so that it does not depend on the commands that the gate uses.
        """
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
                self._nodes = subprocess.Popen([*self.command(sys.executable), "-S", "-c", _SILENT_NODES])
                return self
            if self._process.poll() is not None:
                break
            time.sleep(0.05)
        self.__exit__()
        raise RuntimeError(f"slurmctld did not start: {log.read_text()}")

    def __exit__(self, *_error):
        for process in filter(None, (self._process, self._nodes)):
            process.kill()
            process.wait()
