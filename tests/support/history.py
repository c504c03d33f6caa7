"""Runs that go through the real recording and history, on a clock that the test moves."""

import copy
import json
import secrets
import time
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import run_from_state
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.validations import with_arrival_time
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.history import History
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.settings import read_history_settings
from tests.support.simulated import host_events

DAY_S = 86400


def found(host, status=None):
    """Return (check, subject id) for each of a host's findings that is neither skipped nor waived."""
    counting = (each for each in host["findings"] if each["status"] != "skip" and "waived" not in each)
    return sorted((each["check"], each["subject"]["id"]) for each in counting if status in (None, each["status"]))


def finding(host, check):
    (only,) = (each for each in host["findings"] if each["check"] == check)
    return only


def replace_gpu(gpu, mark):
    """Give a stand-in GPU another UUID and serial, as if the card had been replaced."""
    gpu.uuid = f"GPU-{mark:08x}-0000-4000-8000-000000000000"
    gpu.answer("GetSerial", f"777{mark:010d}")


def take_out(node, gpu):
    node.gpus.remove(gpu)
    node.ports.remove(gpu.port)
    (node.root / "sys/bus/pci/devices" / gpu.address).unlink(missing_ok=True)


class Diary:
    """A report folder that takes one run after another. Its clock starts `days_ago`, and each run moves it on."""

    def __init__(self, folder, days_ago=60, **variables):
        self.folder, self.warnings = Path(folder), []
        self.clock = time.time() - days_ago * DAY_S
        self.variables = {"gpu_report_dir": str(folder), **variables}

    @property
    def now(self):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.clock))

    def start(self, hosts, after_s=3600, check_mode=False, **plan):
        """Record a run without finishing it, as after kill -9. `hosts` has each host's facts, keyed by its name."""
        self.clock += after_s
        variables = Variables(self.variables, lambda value: value)
        recording = Recording(variables, self.warnings.append, check_mode=check_mode, started_at=self.now)

        def arrived(event):
            return with_arrival_time(event) | {"at": self.now} if event["event"] in ("record", "problem") else event

        for name, facts in copy.deepcopy(hosts).items():
            for record in (fact for key, fact in facts.items() if key != "gpu_info"):
                record["started_at"] = self.now
            host_plan = {"validation": secrets.token_hex(8), "began": recording.run.header["began"], **plan}
            recording.add(map(arrived, json.loads(json.dumps(host_events(name, facts, **host_plan)))))
        return recording

    def run(self, hosts, after_s=3600, check_mode=False, **plan):
        """Record a whole run, and return what report.json holds."""
        recording = self.start(hosts, after_s, check_mode, **plan)
        document, _summary = recording.finish(partial=False)
        assert recording.failure is None
        return document

    def host(self, facts, name="n", **more):
        return self.run({name: facts}, **more)["hosts"][name]

    @property
    def history(self):
        settings = read_history_settings(Variables(self.variables, lambda value: value))
        return History.of(settings, self.warnings.append)

    def fleet(self, hosts=None, inventory=()):
        with self.history.state() as state:
            return run_from_state(state, hosts, inventory)

    def as_it_stands(self):
        return judge_fleet(self.fleet()).verdicts

    def folders(self):
        return sorted(path.name for path in self.folder.iterdir() if path.is_dir() and not path.is_symlink())
