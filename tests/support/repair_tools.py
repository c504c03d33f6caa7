"""Makes a stand-in node repairable: strict stand-ins for nvidia-smi, systemctl, modprobe, reboot and others.

    tools = RepairTools(fleet.add("node1"), fleet)    # With `fleet`, the host cannot be reached while the node is down.

    tools.plant_xid(48, cured_by="reset")    Real probes find it until that step or a heavier one. None: for ever.
    tools.plant_fabric_fault()               `fabric.failed` on every GPU; cured_by is "restart_services" by default.
    tools.fail("reset")                      The step's command fails, until tools.mend("reset"). For any step.
    tools.never_comes_back()                 After a reboot the node stays down, until power_on() or a power cycle.
    tools.power_cycle_command                The words of the site's command for this node. Each node has its own:
                                             [f"{fleet.root}/nodes/{host}/power_cycle"].
    pid = tools.add_gpu_process()            A user's process has a GPU open, until tools.end_process(pid).
    tools.block("reset")                     The step's command waits, until tools.release("reset"). For any step.
    tools.is_blocked("reset")                Whether it waits now; use it with wait_until.
    tools.kill_step("reset")                 Kills the process that ran the waiting command.
    tools.steps_taken()                      The steps that really happened, such as ["reset", "reboot"].
    tools.syslog(), tools.commands()         The lines logged, and the commands run.
    tools.boot, tools.units(), tools.gpus()  The boot id, each unit's state, and each GPU's values in nvidia-smi.
    with tools.changing() as machine: ...    For anything else: see Machine in repair_programs.py.

The node runs Fabric Manager, the persistence daemon, DCGM and its exporter, and its GPUs have a power limit of 500 W.
A reboot gives a new boot id and a fresh kernel log at once. All this survives node.write(). The steps need root.
"""

import json
import os
import shlex
import shutil
import signal
import sys
import uuid

from tests.support.node import CLEAN_LOG, HERE, NODE_PYTHON
from tests.support.repair_programs import (
    DCGM,
    EXPORTER,
    FABRIC_MANAGER,
    FACTORY_SETTINGS,
    PERSISTENCE_DAEMON,
    machine_at,
    write_process,
)

_PROGRAMS = ("nvidia-smi", "systemctl", "rmmod", "modprobe", "reboot", "sync", "logger")
# A step runs dozens of programs. Python keeps the bytecode of a file that it imports, but not of a script.
_START = f"import sys; sys.path.append({str(HERE)!r}); import repair_programs; repair_programs.main(*sys.argv[1:])"


def unit(state="active", file_state="enabled", required_by=()):
    return {"state": state, "file_state": file_state, "required_by": list(required_by)}


def _first_state(node):
    gpu = FACTORY_SETTINGS | {"persistence_mode": "Enabled", "power.limit": "500.00", "compute_cap": "9.0"}
    # `registers_after` is how many queries of the fabric's state answer "In Progress" after a reset.
    gpu |= {"mig.mode.current": "Disabled", "fabric.state": "N/A", "registers_after": 0}
    units = {FABRIC_MANAGER: unit(), PERSISTENCE_DAEMON: unit(), DCGM: unit(required_by=[EXPORTER]), EXPORTER: unit()}
    state = {"boot": str(uuid.uuid4()), "uptime_s": 5000, "is_up": True, "comes_back": True, "has_rebooted": False}
    state |= {"systemd": True, "system": "running", "units": units, "uvm": True, "nvswitch": False, "busy_resets": 0}
    state |= {"gpus": {each.address: gpu for each in node.gpus}, "clean_log": CLEAN_LOG, "log_at_boot": node.log}
    return state | {name: [] for name in ("log", "faults", "failing", "steps", "syslog", "misuses")}


class RepairTools:
    def __init__(self, node, fleet=None):
        self.node, self.root = node, node.root
        self.power_cycle_command = [str(self.root / "power_cycle")]
        start = shlex.join([sys.executable, "-I", "-S", "-c", _START, str(self.root)])
        for path in (*(f"usr/sbin/{name}" for name in _PROGRAMS), "power_cycle"):
            self._script(path, f'exec {start} {os.path.basename(path)} "$@"')
        refuse = f"[ ! -e {shlex.quote(str(self.root / 'is-down'))} ] || {{ echo 'No route to host' >&2; exit 255; }}"
        self._script("ansible-python", f'{refuse}\nexec {NODE_PYTHON} "$@"')
        if fleet:
            fleet.host_vars[node.name]["ansible_python_interpreter"] = str(self.root / "ansible-python")
            if fleet.vars.get("ansible_connection") == "local":
                fleet.host_vars[node.name]["ansible_connection"] = "stand_in"
                fleet.environment["ANSIBLE_CONNECTION_PLUGINS"] = str(HERE / "connection")
        (self.root / "state.json").write_text(json.dumps(_first_state(node)))
        self._write_node, node.write = node.write, self._write
        node.write()

    def _script(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"#!/bin/sh\n{text}\n")
        (self.root / path).chmod(0o755)

    def _write(self):
        """Write the node as the test describes it, and then put back what has happened to it since."""
        with self.changing() as machine:
            self._write_node()
            shutil.copy(self.root / "node.json", self.root / "node-as-written.json")
            if not machine.state["has_rebooted"]:
                machine.state["log_at_boot"] = self.node.log
            machine.show()
        return self.node

    def changing(self):
        return machine_at(self.root)

    def _state(self):
        state = json.loads((self.root / "state.json").read_text())
        assert not state["misuses"], state["misuses"]
        return state

    def plant_xid(self, code, cured_by, gpu=None):
        fault = {"xid": code, "gpu": (gpu or self.node.gpu).address, "cured_by": cured_by}
        with self.changing() as machine:
            machine.state["uptime_s"] += 700  # The lines must be newer than an earlier reset.
            machine.state["faults"].append(fault)
            machine.log_xid(fault)

    def plant_fabric_fault(self, cured_by="restart_services"):
        with self.changing() as machine:
            machine.state["faults"].append({"xid": None, "gpu": None, "cured_by": cured_by})

    def fail(self, what):
        """`what` is a step, "rmmod", "power limit", or "start" and a unit's name."""
        with self.changing() as machine:
            machine.state["failing"].append(what)

    def mend(self, what):
        with self.changing() as machine:
            machine.state["failing"].remove(what)

    def never_comes_back(self):
        with self.changing() as machine:
            machine.state["comes_back"] = False

    def power_on(self):
        with self.changing() as machine:
            machine.boot()

    def add_gpu_process(self, pid=4242, program="python", user=1000, **more):
        write_process(self.root, pid, program, user=user, **more)
        return pid

    def end_process(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}")

    def block(self, step):
        (self.root / f"blocked-{step}").touch()

    def is_blocked(self, step):
        return (self.root / f"waiting-{step}").exists()

    def release(self, step):
        (self.root / f"blocked-{step}").unlink()

    def kill_step(self, step):
        os.kill(int((self.root / f"waiting-{step}").read_text()), signal.SIGKILL)
        (self.root / f"waiting-{step}").unlink()

    def steps_taken(self):
        return self._state()["steps"]

    def syslog(self):
        return self._state()["syslog"]

    def commands(self):
        file = self.root / "commands"
        return file.read_text().splitlines() if file.exists() else []

    @property
    def boot(self):
        return self._state()["boot"]

    def units(self):
        return {name: each["state"] for name, each in self._state()["units"].items()}

    def gpus(self):
        return self._state()["gpus"]
