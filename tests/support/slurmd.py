"""A real Slurm cluster: slurmctld, and a slurmd for each of a fleet's stand-in nodes. It needs root.

Slurm trusts every caller here, so the cluster has a network namespace that holds only loopback. It also has a PID
namespace, which ends with this process and takes every daemon, job and mount with it. Each node has its own host name
and its own copy of this machine's files (slurmd_node.sh). The fleet's folder is the same for all.
"""

import contextlib
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tests.support import slurm
from tests.support.node import HERE
from tests.support.paths import CHECKOUT, STARTUP
from tests.support.waiting import wait_until

NEEDS = "root, and slurmctld, slurmd, slurm-client, iproute2 and procps"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FIRST_PORT = 17001
_SETTINGS = [
    "ProctrackType=proctrack/linuxproc",
    "TaskPlugin=task/none",
    "MpiDefault=none",
    "SelectType=select/cons_tres",
    "SelectTypeParameters=CR_CPU",
    "SlurmdParameters=config_overrides",
    "SlurmdSpoolDir=/run/slurmd",
    "SlurmdPidFile=/run/slurmd.pid",
]
_PROMPT_SCHEDULING = "batch_sched_delay=0,sched_interval=1,sched_min_interval=0"
# Address look-ups fail unless some interface has an address other than 127.0.0.1. While the shell waits for cat, it
# also reaps the namespace's orphans.
_INIT = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && echo ready && cat; exit"
_HEALTH_CHECK_ON_REQUEST = """\
#!/bin/sh
request={root}/$SLURMD_NODENAME/health-check
mv "$request.asked" "$request.running" 2>/dev/null || exit 0
{program}
rm "$request.running"
"""


def can_run():
    return os.geteuid() == 0 and slurm.can_run() and all(shutil.which(name, path=_PATH) for name in ("slurmd", "pgrep"))


def _child_of(process):
    """Return the id of the command that unshare or nsenter runs. Both fork to put it into a PID namespace."""
    return int(subprocess.run(["pgrep", "--parent", str(process.pid)], capture_output=True, check=True).stdout)


def _entering(pid):
    return [slurm.TOOLS["nsenter"], f"--target={pid}", "--net", "--uts", "--mount", "--pid"]


def _script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


class _Syslog:
    """A stand-in for a syslog daemon. A thread keeps reading, because a sender blocks once ten messages wait."""

    def __init__(self, path):
        self._messages, self._lock, self._closing = [], threading.Lock(), threading.Event()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(str(path))
        self._reader = threading.Thread(target=self._keep_reading, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._messages.append(self._socket.recv(1 << 16).decode(errors="replace").rstrip("\0\n"))

    def _keep_reading(self):
        while not self._closing.is_set():
            select.select([self._socket], [], [], 0.2)
            with self._lock:
                self._read()

    def take(self):
        with self._lock:
            self._read()
            taken, self._messages = self._messages, []
        return taken

    def close(self):
        self._closing.set()
        self._reader.join()
        self._socket.close()


class Cluster(slurm.Slurm):
    def __init__(self, fleet):
        """Add the fleet's nodes first. On entry, the fleet's playbooks reach these nodes and this Slurm."""
        self.fleet, self.root = fleet, fleet.root / "slurm"
        self.environment = {"SLURM_CONF": str(self.root / "slurm.conf")}
        self._init, self._pids, self._syslogs, self._daemons = None, {}, {}, {}
        self._cleanup = contextlib.ExitStack()

    def command(self, tool):
        return [*_entering(self._init), shutil.which(tool, path=_PATH)]

    def path(self, node, path):
        """Return the path by which a test reaches a node's file. Beware: absolute symbolic links leave the node."""
        return Path(f"/proc/{self._pids[node]}/root{path}")

    def on(self, node, *command):
        """Run a command on a node, as root would after a login."""
        words = [*_entering(self._pids[node]), *map(str, command)]
        return subprocess.run(words, env={"PATH": _PATH, "HOME": "/root"}, capture_output=True, text=True, timeout=120)

    def syslog(self, node):
        """Return the node's messages since the last call, each as sent: `<priority>date tag: text`."""
        return self._syslogs[node].take()

    def log(self, name="slurmctld"):
        """Return what slurmctld or a node's slurmd has printed since its start."""
        return (self.root / f"{name}.log").read_text()

    def srun(self, *arguments):
        command = [*self.command("timeout"), "--kill-after=5", "90", "srun", f"--chdir={self.root}", *arguments]
        environment = self.environment | {"PATH": _PATH}
        return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def sbatch(self, script, *options):
        """Submit a job, and return its id. Its output goes to <id>.out in the cluster's folder."""
        places = (f"--chdir={self.root}", "--output=%j.out")
        return self.run("sbatch", "--parsable", *places, *options, f"--wrap={script}").strip()

    def job(self, job_id):
        """Return the job's fields from scontrol: JobState, Restarts, NodeList, Reason and so on."""
        words = self.run("scontrol", "--oneliner", "show", "job", job_id).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def wait_for_job(self, job_id):
        """Wait until the job has ended or been requeued, and its epilog is over. Return the job's fields."""

        def is_over():
            job = self.job(job_id)
            return job["JobState"] not in ("PENDING", "RUNNING") or job["Restarts"] != "0"

        wait_until(is_over)
        self.settle()
        return self.job(job_id)

    def settle(self):
        """Wait until no job, prolog or epilog runs."""
        wait_until(lambda: not self.run("squeue", "-h", "--states=running,configuring,completing"))

    def health_check(self, *nodes):
        """Have slurmd run HealthCheckProgram once on these nodes, or on all nodes, and wait until it has ended."""
        folders = [self.root / node for node in nodes or self.fleet.nodes]
        for folder in folders:
            (folder / "health-check.asked").touch()
        wait_until(lambda: not any((folder / "health-check.asked").exists() for folder in folders))
        wait_until(lambda: not any((folder / "health-check.running").exists() for folder in folders))

    def restart_slurmd(self, node):
        """As after a reboot. Its health check at the start runs too. Waits until slurmctld has the registration."""

        def started_at():
            return re.search(r"SlurmdStartTime=(\S+)", self.run("scontrol", "show", "node", node))[1]

        earlier, daemon = started_at(), self._daemons.pop(node)
        os.kill(_child_of(daemon), signal.SIGKILL)
        daemon.wait()
        (self.root / node / "health-check.asked").touch()
        self._start_daemon(node, [*_entering(self._pids[node]), "slurmd", "-D", "-N", node], {})
        self._wait_for(lambda: started_at() != earlier)

    def restart(self, slurm_conf="", gres_conf=None, gres=None):
        """Start Slurm afresh, with no job and no drain. The nodes keep their files.

        `slurm_conf` has lines to add. `gres` is each node's Gres=, by default all of its GPUs.
        """
        self._stop_daemons()
        if gres_conf is None:
            gres_conf = "".join(
                f"NodeName={name} Name=gpu File=/dev/nvidia[0-{len(node.gpus) - 1}]\n"
                for name, node in self.fleet.nodes.items()
            )
        files = {"slurm.conf": self._slurm_conf(slurm_conf, gres), "gres.conf": gres_conf}
        files["cgroup.conf"] = "CgroupPlugin=cgroup/v1\n"  # Or slurmd looks for cgroups, though it uses none.
        for file, text in files.items():
            (self.root / file).write_text(text)
            for name in self.fleet.nodes:
                self.path(name, f"/etc/slurm/{file}").write_text(text)
        self._start_daemon("slurmctld", [*self.command("slurmctld"), "-D", "-c", "-i"], self.environment)
        self._wait_for(lambda: "Running as primary controller" in self.log())
        for name, pid in self._pids.items():
            self._start_daemon(name, [*_entering(pid), "slurmd", "-D", "-c", "-N", name], {})
        self._wait_for(lambda: set(self.run("sinfo", "-h", "-N", "--format=%T").split()) == {"idle"})

    def _slurm_conf(self, added, gres):
        settings = {"GresTypes": "gpu", "SchedulerParameters": ""}
        settings |= dict(line.strip().split("=", 1) for line in added.splitlines() if line.strip())
        settings["SchedulerParameters"] = f"{_PROMPT_SCHEDULING},{settings['SchedulerParameters']}".rstrip(",")
        if program := settings.get("HealthCheckProgram"):
            # The program runs only when a test has asked: see health_check(). With an interval of 1, slurmctld would
            # never find time to ping a resumed node, which takes no job until then.
            text = _HEALTH_CHECK_ON_REQUEST.format(root=shlex.quote(str(self.root)), program=program)
            settings["HealthCheckProgram"] = _script(self.root / "health-check", text)
            settings |= {"HealthCheckInterval": 2, "HealthCheckNodeState": "ANY"}
        lines = [*slurm.controller_settings(self.root), *_SETTINGS, *(f"{key}={to}" for key, to in settings.items())]
        for port, (name, node) in enumerate(self.fleet.nodes.items(), _FIRST_PORT):
            resources = gres or f"gpu:{len(node.gpus)}"
            lines.append(f"NodeName={name} NodeAddr=127.0.0.1 Port={port} CPUs=8 Gres={resources}")
        return "\n".join([*lines, "PartitionName=gpu Nodes=ALL Default=YES\n"])

    def _start_daemon(self, name, command, environment):
        with (self.root / f"{name}.log").open("w") as log:
            files = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons[name] = subprocess.Popen(command, env=environment | {"PATH": _PATH}, **files)

    def _stop_daemons(self):
        while self._daemons:
            _name, daemon = self._daemons.popitem()
            if daemon.poll() is None:
                os.kill(_child_of(daemon), signal.SIGKILL)
            daemon.wait()

    def _wait_for(self, condition):
        try:
            wait_until(lambda: any(daemon.poll() is not None for daemon in self._daemons.values()) or condition(), 60)
            assert all(daemon.poll() is None for daemon in self._daemons.values())
        except AssertionError:
            logs = "\n".join(f"{log.name}:\n{log.read_text()}" for log in sorted(self.root.glob("*.log")))
            raise RuntimeError(f"Slurm did not start.\n{logs}") from None

    def _hold_namespaces(self, command):
        """Run a command that makes namespaces. Return the id of a process that keeps them until its input is closed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self._cleanup.enter_context(subprocess.Popen(command, env={"PATH": _PATH}, **pipes))
        if process.stdout.readline() != b"ready\n":
            raise RuntimeError(f"No namespaces from {shlex.join(map(str, command))}")
        return _child_of(process)

    def _add_node(self, name, node):
        folder = self.root / name
        (folder / "scratch").mkdir(parents=True)
        # The checkout and its environment may be on file systems of their own, which the node's copy of / lacks.
        read_only = [CHECKOUT, sys.prefix]
        # The nodes share one /var/tmp, so that only the first has to compile the product's bytecode.
        arguments = [name, str(len(node.gpus)), folder / "scratch", self.root / "var-tmp", self.fleet.root]
        private = [*_entering(self._init), "unshare", "--mount", "--uts"]
        self._pids[name] = self._hold_namespaces([*private, "sh", HERE / "slurmd_node.sh", *arguments, *read_only])
        self._syslogs[name] = _Syslog(self.path(name, "/dev/log"))
        self._cleanup.callback(self._syslogs[name].close)
        environment = [f"PATH={_PATH}", "HOME=/root"]
        environment += [f"PYTHONPATH={STARTUP}", f"FLEETCHECK_TEST_BYTECODE={self.root}/bytecode"]
        python = [*_entering(self._pids[name]), "env", "-i", *environment, sys.executable]
        interpreter = _script(folder / "python", f'#!/bin/sh\nexec {shlex.join(python)} "$@"\n')
        self.fleet.host_vars[name]["ansible_python_interpreter"] = str(interpreter)
        node.write()

    def __enter__(self):
        for folder in ("state", "var-tmp", "bytecode"):
            (self.root / folder).mkdir(parents=True)
        try:
            namespaces = ["--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child"]
            self._init = self._hold_namespaces([slurm.TOOLS["unshare"], *namespaces, "sh", "-c", _INIT])
            for name, node in self.fleet.nodes.items():
                self._add_node(name, node)
            self._cleanup.callback(self._stop_daemons)
            self.restart()
        except BaseException:
            self._cleanup.close()
            raise
        self.fleet.vars |= self.gate_vars | {"ansible_remote_tmp": str(self.root / "ansible")}
        self.fleet.vars["gpu_runtime_install"] = False  # The nodes reach no package index, and need none.
        return self

    def __exit__(self, *_error):
        self._cleanup.close()
