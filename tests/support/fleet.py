"""A fleet of stand-in nodes, and the real playbooks run over it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.amd import AmdNode
from tests.support.node import NODE_PYTHON, Node
from tests.support.paths import STARTUP, import_path
from tests.support.probes import BRIEF


class Fleet:
    def __init__(self, root, sshd=None):
        """Without an sshd (tests/support/sshd.py) the connection is local."""
        self.root, self.sshd = Path(root), sshd
        self.root.mkdir(parents=True, exist_ok=True)
        self.nodes, self.host_vars = {}, {}
        self.other_hosts, self.extra_vars = {}, {}  # the variables of hosts that are no nodes, and -e for every run
        self.controller_python = sys.executable
        self.launcher = []  # a command that starts the playbook, such as nohup
        self.output = subprocess.PIPE
        self.options = {probe: dict(options) for probe, options in BRIEF.items()}
        self.vars = {"gpu_validate_level": "quick", "ansible_python_interpreter": NODE_PYTHON}
        self.vars |= sshd.host_vars if sshd else {"ansible_connection": "local"}
        self.environment = {
            "ANSIBLE_HOME": str(self.root / "ansible"),
            "ANSIBLE_NOCOLOR": "1",
            "PYTHONPATH": import_path(STARTUP),
        }

    def add(self, name, gpus=1, layout="guest", **host_vars):
        self.nodes[name], self.host_vars[name] = Node(self.root / "nodes" / name, gpus, layout), host_vars
        return self.nodes[name]

    def add_amd(self, name, cards=8, mode="SPX", **host_vars):
        self.nodes[name], self.host_vars[name] = AmdNode(self.root / "nodes" / name, cards, mode), host_vars
        return self.nodes[name]

    def write(self):
        hosts = {
            name: {"gpu_validate_options": {"all": node.write().options, **self.options}, **self.host_vars[name]}
            for name, node in self.nodes.items()
        }
        inventory = self.root / "hosts.yml"
        inventory.write_text(yaml.safe_dump({"all": {"vars": self.vars, "hosts": hosts | self.other_hosts}}))
        return inventory

    def start(self, playbook="validate", *arguments, **extra_vars):
        """Start ansible-playbook. `playbook` is the name of one of the collection's playbooks, or a list of plays."""
        if isinstance(playbook, list):
            name = "play.yml"
            (self.root / name).write_text(yaml.safe_dump(playbook))
        else:
            name = f"fleetcheck.gpu.{playbook}"
        command = [self.controller_python, "-m", "ansible", "playbook", "-i", str(self.write()), name, *arguments]
        return subprocess.Popen(
            [*self.launcher, *command, "-e", json.dumps(self.extra_vars | extra_vars)],
            cwd=self.root,
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def play(self, playbook="validate", *arguments, **extra_vars):
        with self.start(playbook, *arguments, **extra_vars) as process:
            output = process.communicate()[0]
        # ansible-core 2.16 warns of the task that it makes itself for any role with an argument spec.
        warnings = re.findall(r"\[DEPRECATION WARNING\]: (?!Using a mapping for `action`)", output)
        assert not warnings, output
        return subprocess.CompletedProcess(process.args, process.returncode, output)

    @property
    def latest(self):
        return self.root / "gpu-reports/latest"

    def report(self):
        return json.loads((self.latest / "report.json").read_text())

    def verdicts(self):
        return {name: host["status"] for name, host in self.report()["hosts"].items()}
