"""The stand-in programs of tests/support/repair_tools.py, and the state of the node that they act on.

`main` runs one of them. They change only files under the node's root, and refuse a wrong argument.
"""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import time
from pathlib import Path

STEPS = ("restart_services", "reset", "reboot", "power_cycle")
FABRIC_MANAGER, PERSISTENCE_DAEMON = "nvidia-fabricmanager.service", "nvidia-persistenced.service"
DCGM, EXPORTER = "nvidia-dcgm.service", "nvidia-dcgm-exporter.service"
DAEMONS = {  # each unit's process id and program
    FABRIC_MANAGER: (801, "nv-fabricmanager"),
    PERSISTENCE_DAEMON: (802, "nvidia-persistenced"),
    DCGM: (803, "nv-hostengine"),
    EXPORTER: (804, "dcgm-exporter"),
    "nvidia-imex.service": (805, "nvidia-imex"),
    "nvsm.service": (806, "nvsm_core"),
}
FACTORY_SETTINGS = {
    "persistence_mode": "Disabled",
    "power.limit": "700.00",
    "compute_mode": "Default",
    "accounting.mode": "Disabled",
    "clocks.applications.memory": "2619",
    "clocks.applications.graphics": "1980",
}
_UNIT_PROPERTIES = "--property=Id,ActiveState,UnitFileState,RequiredBy,BoundBy,ConsistsOf"
_MISUSE = 64
UPTIME_AFTER_A_BOOT_S = 800


class Exit(Exception):
    """Ends a program with a status and a message."""


def _write(path, text):
    """Write atomically, since the code under test reads these files meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def write_process(root, pid, program, *, user=0, opens="/dev/nvidia0", name=None, parent=1, cgroup="/", killed=False):
    """Put a process into the node's /proc. `program` is the name of its file, and `name` what it calls itself."""
    folder, file, name = root / f"proc/{pid}", root / f"opt/programs/{pid}/{program}", (name or program)[:15]
    _write(file, "")
    _write(folder / "comm", f"{name}\n")
    _write(folder / "cgroup", f"0::{cgroup}\n")
    pending = 1 << 8 if killed else 0
    _write(folder / "status", f"Name:\t{name}\nPPid:\t{parent}\nUid:\t{user}\t{user}\nShdPnd:\t{pending:016x}\n")
    (folder / "exe").symlink_to(file)
    (folder / "fd").mkdir()
    (folder / "fd/3").symlink_to(opens)


class Machine:
    """The node's state. `show` turns it into the files that the probes and the repair steps read."""

    def __init__(self, root, state):
        self.root, self.state = root, state
        self.units, self.gpus = state["units"], state["gpus"]

    def runs(self, unit):
        return self.units.get(unit, {}).get("state") == "active"

    def show(self):
        root, state = self.root, self.state
        _write(root / "proc/sys/kernel/random/boot_id", f"{state['boot']}\n")
        _write(root / "proc/uptime", f"{state['uptime_s']:.2f} 100.00\n")
        for unit, (pid, program) in DAEMONS.items():
            if not self.runs(unit):
                shutil.rmtree(root / f"proc/{pid}", ignore_errors=True)
            elif not (root / f"proc/{pid}").exists():
                write_process(root, pid, program)
        for folder, is_there in (("sys/module/nvidia_uvm", state["uvm"]), ("run/systemd/system", state["systemd"])):
            if is_there:
                (root / folder).mkdir(parents=True, exist_ok=True)
            elif (root / folder).exists():
                (root / folder).rmdir()
        if state["is_up"]:
            (root / "is-down").unlink(missing_ok=True)
        else:
            (root / "is-down").touch()
        _write(root / "kern.log", state["log_at_boot"] + "".join(state["log"]))
        description = json.loads((root / "node-as-written.json").read_text())
        if any(fault["xid"] is None for fault in state["faults"]):
            for gpu in description["gpus"]:
                gpu["nvml"]["nvmlDeviceGetGpuFabricInfoV"] = {"value": {"state": 3, "status": 999}}
        _write(root / "node.json", json.dumps(description))

    def log_xid(self, fault, ages_s=(650, 30)):
        """Log the Xid as two incidents by default, because a load test that passes would excuse a single one."""
        for age_s in ages_s:
            line = f"NVRM: Xid (PCI:{fault['gpu'][:-2]}): {fault['xid']}, pid=7, name=train, planted"
            self.state["log"].append(f"[{self.state['uptime_s'] - age_s:12.6f}] {line}\n")

    def took(self, step, gpus=None):
        """Note a step, and remove the faults that it cures. `gpus` are those that it reached, by default all."""
        self.state["steps"].append(step)
        for fault in list(self.state["faults"]):
            is_reached = gpus is None or fault["gpu"] in (None, *gpus)
            if is_reached and fault["cured_by"] and STEPS.index(step) >= STEPS.index(fault["cured_by"]):
                self.state["faults"].remove(fault)

    def boot(self):
        state = self.state
        state.update(boot=Path("/proc/sys/kernel/random/uuid").read_text().strip(), is_up=True, log=[], uvm=True)
        state.update(uptime_s=UPTIME_AFTER_A_BOOT_S, has_rebooted=True, log_at_boot=state["clean_log"])
        for process in self.root.glob("proc/[0-9]*"):
            shutil.rmtree(process)
        for unit in self.units.values():
            unit["state"] = "active" if unit["file_state"] == "enabled" else "inactive"
        for fault in state["faults"]:
            if fault["xid"]:
                self.log_xid(fault)

    def _refuse_if_failing(self, what, status=1, message="Job failed."):
        if what in self.state["failing"]:
            raise Exit(status, message)

    def _forget_settings_unless_in_use(self):
        """The driver lets a GPU go once nothing has it open, and the GPU then forgets its settings."""
        for gpu in self.gpus.values():
            if gpu["persistence_mode"] == "Disabled" and not any(map(self.runs, DAEMONS)):
                gpu.update(FACTORY_SETTINGS)

    def _stop(self, name):
        for dependant in self.units[name]["required_by"]:
            self._stop(dependant)
        self.units[name]["state"] = "inactive"
        if name == PERSISTENCE_DAEMON:
            for gpu in self.gpus.values():
                gpu["persistence_mode"] = "Disabled"
        self._forget_settings_unless_in_use()

    def _start(self, name):
        unit = self.units[name]
        if unit["file_state"] == "masked":
            raise Exit(1, f"Failed to start {name}: Unit {name} is masked.")
        if f"start {name}" in self.state["failing"]:
            unit["state"] = "failed"
            raise Exit(1, f"Job for {name} failed because the control process exited with error code.")
        if name == FABRIC_MANAGER and unit["state"] != "active":
            self.took("restart_services")
        unit["state"] = "active"

    def systemctl(self, *words):
        if not self.state["systemd"]:
            raise Exit(1, "System has not been booted with systemd as init system (PID 1). Can't operate.")
        if words == ("is-system-running",):
            raise Exit(int(self.state["system"] != "running"), self.state["system"])
        if words == ("reboot",):
            return self.reboot()
        if len(words) == 3 and words[:2] == ("show", _UNIT_PROPERTIES):
            unit = self.units.get(words[2], {"state": "inactive", "file_state": "", "required_by": []})
            lines = f"Id={words[2]}", f"RequiredBy={' '.join(unit['required_by'])}", "BoundBy=", "ConsistsOf="
            return "\n".join([*lines, f"ActiveState={unit['state']}", f"UnitFileState={unit['file_state']}"])
        if len(words) != 2 or words[0] not in ("stop", "start", "reset-failed") or words[1] not in self.units:
            raise Exit(_MISUSE, "Unknown command or unit.")
        if words[0] == "start":
            self._start(words[1])
        elif words[0] == "reset-failed":
            self.units[words[1]]["state"] = "inactive"
        else:
            if words[1] == FABRIC_MANAGER:
                self._refuse_if_failing("restart_services")
            self._stop(words[1])
        return ""

    def reboot(self):
        self._refuse_if_failing("reboot", 1, "Failed to reboot system via logind: Connection timed out")
        self.took("reboot")
        if self.state["comes_back"]:
            self.boot()
        else:
            self.state["is_up"] = False

    def power_cycle(self):
        self._refuse_if_failing("power_cycle", 1, "Error: Unable to establish IPMI v2 / RMCP+ session")
        self.took("power_cycle")
        self.boot()

    def rmmod(self, module):
        if module != "nvidia_uvm":
            raise Exit(_MISUSE, "Unknown module.")
        if self.runs(DCGM) or "rmmod" in self.state["failing"]:
            raise Exit(1, "rmmod: ERROR: Module nvidia_uvm is in use")
        self.state["uvm"] = False

    def modprobe(self, module):
        if module != "nvidia_uvm":
            raise Exit(_MISUSE, "Unknown module.")
        self.state["uvm"] = True

    def sync(self):
        pass

    def logger(self, *words):
        if words[:-1] != ("-t", "fleetcheck-gpu", "-p", "daemon.notice", "--"):
            raise Exit(_MISUSE, "Unknown option.")
        self.state["syslog"].append(words[-1])

    def _query(self, fields):
        rows = []
        for address, gpu in self.gpus.items():
            values = gpu | {"pci.bus_id": f"0000{address.upper()}"}
            if "fabric.state" in fields and gpu["registers_after"] and gpu["fabric.state"] == "In Progress":
                gpu["registers_after"] -= 1
                if not gpu["registers_after"]:
                    gpu["fabric.state"] = "Completed"
            if unknown := [field for field in fields if field not in values]:
                raise Exit(2, f'Field "{unknown[0]}" is not a valid field to query.')
            rows.append(", ".join(values[field] for field in fields))
        return "\n".join(rows)

    def _set(self, gpu, option, value):
        if option in ("--persistence-mode", "--accounting-mode") and value in ("ENABLED", "DISABLED"):
            gpu["persistence_mode" if option == "--persistence-mode" else "accounting.mode"] = value.title()
        elif option == "--compute-mode" and value in ("DEFAULT", "EXCLUSIVE_PROCESS", "PROHIBITED"):
            gpu["compute_mode"] = value.title()
        elif option == "--power-limit":
            self._refuse_if_failing("power limit", 3, "Changing power management limit is not supported.")
            gpu["power.limit"] = f"{float(value):.2f}"
        elif option == "--applications-clocks":
            gpu["clocks.applications.memory"], gpu["clocks.applications.graphics"] = value.split(",")
        else:
            raise Exit(_MISUSE, "Invalid combination of input arguments.")
        self._forget_settings_unless_in_use()

    def _reset(self, addresses):
        if not set(addresses) <= set(self.gpus):
            raise Exit(6, "No devices were found")
        is_old = any(float(self.gpus[address].get("compute_cap", 7)) < 8 for address in addresses)
        if (is_old or (self.state["nvswitch"] and not self.runs(FABRIC_MANAGER))) and set(addresses) != set(self.gpus):
            raise Exit(255, "The GPUs that are connected by NVLink must be reset in the same command.")
        holders = {path.parent.name for path in self.root.glob("proc/[0-9]*/fd")} - {str(DAEMONS[FABRIC_MANAGER][0])}
        is_persistent = any(self.gpus[address]["persistence_mode"] == "Enabled" for address in addresses)
        if holders or is_persistent or self.state["busy_resets"]:
            self.state["busy_resets"] = max(self.state["busy_resets"] - 1, 0)
            raise Exit(255, f"The following GPUs could not be reset:\n  GPU {addresses[0]}: In use by another client")
        self._refuse_if_failing(
            "reset", 255, f"The following GPUs could not be reset:\n  GPU {addresses[0]}: Unknown Error"
        )
        self.took("reset", addresses)
        self.state["uptime_s"] += 700
        for address in addresses:
            self.gpus[address].update(FACTORY_SETTINGS)
            if self.gpus[address]["registers_after"]:
                self.gpus[address]["fabric.state"] = "In Progress"
        for fault in self.state["faults"]:
            if fault["xid"] and fault["gpu"] in addresses:
                self.log_xid(fault)
        return "All done."

    def nvidia_smi(self, *words):
        if len(words) == 2 and words[0].startswith("--query-gpu=") and words[1] == "--format=csv,noheader,nounits":
            return self._query(words[0].partition("=")[2].split(","))
        if words == ("-q",):  # as evidence
            return self._query(["pci.bus_id"])
        if len(words) == 3 and words[:2] == ("-r", "-i"):
            return self._reset(words[2].split(","))
        if len(words) == 3 and words[0] == "-i" and words[1] in self.gpus and "=" in words[2]:
            return self._set(self.gpus[words[1]], *words[2].split("="))
        raise Exit(_MISUSE, "Invalid combination of input arguments.")


@contextlib.contextmanager
def machine_at(root):
    """Yield the node's Machine under a lock, and then save and show its state."""
    with (root / "state.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        machine = Machine(root, json.loads((root / "state.json").read_text()))
        before = json.dumps(machine.state)
        try:
            yield machine
        finally:
            if (after := json.dumps(machine.state)) != before:
                _write(root / "state.json", after)
                machine.show()


def _step_of(program, words):
    """Return the step that this command is the heart of, if any."""
    if program == "power_cycle":
        return program
    if "reboot" in (program, *words[:1]):
        return "reboot"
    return {("-r", "-i"): "reset", ("start", FABRIC_MANAGER): "restart_services"}.get(tuple(words[:2]))


def _wait_if_blocked(root, step):
    if step and (root / f"blocked-{step}").exists():
        _write(root / f"waiting-{step}", str(os.getppid()))
        deadline = time.monotonic() + 300  # A test that failed may never release the step.
        while (root / f"blocked-{step}").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        (root / f"waiting-{step}").unlink(missing_ok=True)


def main(root, program, *words):
    root = Path(root)
    with (root / "commands").open("a") as commands:
        print(program, *words, file=commands)
    _wait_if_blocked(root, _step_of(program, words))
    with machine_at(root) as machine:
        try:
            status, output = 0, getattr(machine, program.replace("-", "_"))(*words)
        except Exit as error:
            status, output = error.args
        except TypeError:
            status, output = _MISUSE, "Wrong number of arguments."
        if status == _MISUSE:
            machine.state["misuses"].append(" ".join([program, *words]))
    if output:
        print(output)
    sys.exit(status)
