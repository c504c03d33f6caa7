"""The controller's two calls to a node under repair, over real ssh, through a reboot."""

import json
import os
import shutil

from tests.support.fleet import Fleet
from tests.support.repair_tools import RepairTools
from tests.support.waiting import wait_until

REBOOT_AND_WAIT = """
import json, pathlib, time
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.node_action import NodeAction
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.repair_calls import ask_status, start_step


def reboot(action):
    def heard(answer):
        with pathlib.Path(action.arguments["answers"]).open("a") as answers:
            print(json.dumps(answer), file=answers)
        return answer

    root = action.arguments["host_root"]
    boot = heard(ask_status(action, root))["boot"]
    heard(start_step(action, {"id": "one", "step": "reboot", "host_root": root, "gpus": [], "cause": "", "boot": boot}))
    for _ in range(100):
        status = heard(ask_status(action, root, "one"))
        if isinstance(status, dict) and status["boot"] != boot:
            break
        time.sleep(0.2)
    return {}


class ActionModule(NodeAction):
    STEPS = {"reboot": reboot}
"""


def test_polling_survives_a_reboot(tmp_path, sshd, need):
    need(os.geteuid() == 0, "root")
    fleet, file = Fleet(tmp_path, sshd), tmp_path / "answers"
    # Without pipelining, Ansible keeps a temporary folder on the host, which the reboot removes.
    tools = RepairTools(fleet.add("node1", ansible_pipelining=False), fleet)
    tools.never_comes_back()
    (tmp_path / "action_plugins").mkdir()
    (tmp_path / "action_plugins/reboot_and_wait.py").write_text(REBOOT_AND_WAIT)
    task = {"reboot_and_wait": {"step": "reboot", "host_root": str(tools.root), "answers": str(file)}}

    def answers():
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    with fleet.start([{"hosts": "all", "gather_facts": False, "tasks": [task]}]) as play:
        wait_until(lambda: tools.steps_taken() or play.poll() is not None)
        sshd.stop()
        shutil.rmtree(sshd.root / "tmp")
        wait_until(lambda: any("Connection refused" in str(answer) for answer in answers()) or play.poll() is not None)
        tools.power_on()
        sshd.start()
        output = play.communicate()[0]
    assert play.returncode == 0, output
    first, started, *_, last = answers()
    assert (first["obstacle"], first["result"], started["outcome"]) == (None, None, "begun")
    assert (last["boot"], last["is_booting"], last["result"]["outcome"]) == (tools.boot, False, "done")
    assert tools.steps_taken() == ["reboot"]
