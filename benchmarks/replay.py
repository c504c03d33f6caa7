"""Nodes that answer over ssh with what one stand-in node really answered, and so cost this machine next to nothing."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.packing import pack
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.command_lookup import ANSWER_PREFIX
from benchmarks.network_model import Network
from tests.support.fleet import Fleet
from tests.support.node import Node

# This script takes the place of the node's Python. As Python would, it reads the whole module from standard input.
_INTERPRETER = """#!/bin/sh
test $# -gt 0 || cat >/dev/null
calls=0
test ! -e "$0.calls" || read -r calls <"$0.calls"
echo $((calls + 1)) >"$0.calls"
# A job takes three calls: to start it, to collect it, and to remove it. Any job after the first is a round's.
if test $((calls % 3)) = 0; then exec echo '{"changed": false, "folder": "replayed"}'; fi
if test "$calls" -lt 3; then exec cat "$0.answer"; fi
exec cat "$0.round"
"""
# This one takes the place of fleetcheck-gpu.
# As that does, it sends the results in the call that starts a job, if that call may wait.
_COMMAND = f"""#!/bin/sh
request=$(cat) replay=${{0%/*}}/replay results=answer
case $request in *'"step":"start"'*)
    test ! -e "$replay.started" || : >"$replay.in-the-rounds"
    : >"$replay.started"
    echo '{ANSWER_PREFIX}{{"folder": "replayed"}}'
    case $request in *'"wait":0'*) exit ;; esac
esac
test ! -e "$replay.in-the-rounds" || results=round
printf '{ANSWER_PREFIX}'
cat "$replay.$results"
echo
echo '{ANSWER_PREFIX}{{"kept": false}}'
"""
# A passive check is one call.
_PASSIVE_INTERPRETER = """#!/bin/sh
test $# -gt 0 || cat >/dev/null
exec cat "$0.answer"
"""


def _write_script(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _identity(node: Node) -> list[str]:
    return [name for gpu in node.gpus for name in (gpu.uuid, gpu.nvml["nvmlDeviceGetSerial"]["value"])]


def _answer(events: list[Any]) -> str:
    # `kept` makes the controller call once more to remove the job. That is the costlier of the two cases.
    ended = [*events, {"event": "done"}]
    return json.dumps({"changed": False, "folder": "replayed", "finished": True, "kept": True, "events": pack(ended)})


def replay(original: Fleet, fleet: Fleet, network: Network | None = None) -> None:
    """Make each node of `fleet` answer with the results of `original`, a validated fleet of one like node.

    With a `network` that has been played, the nodes also answer the rounds. Planning is deterministic, so the
    playbook asks for exactly the trials that the network has results for.
    """
    (source,) = original.nodes.values()
    is_passive = original.vars["gpu_validate_level"] == "passive"
    saved = map(json.loads, (original.latest / "results.jsonl").read_text().splitlines())
    events = json.dumps([event for event in saved if event["event"] in ("info", "record")])
    for name, node in fleet.nodes.items():
        node_events = events
        for theirs, ours in zip(_identity(source), _identity(node)):
            node_events = node_events.replace(theirs, ours)
        interpreter = Path(node.root, "replay")
        _write_script(interpreter, _PASSIVE_INTERPRETER if is_passive else _INTERPRETER)
        _write_script(interpreter.with_name("fleetcheck-gpu"), _COMMAND)
        answered = json.loads(node_events)
        if network:
            results = {"trials": network.test.results[name], "ecc": {}}
            answered.append({"event": "record", "record": network.record(name)})
            in_a_round = {"event": "record", "record": network.record(name, schedule_results=results)}
            interpreter.with_suffix(".round").write_text(_answer([in_a_round]))
        interpreter.with_suffix(".answer").write_text(_answer(answered))
        fleet.host_vars[name]["ansible_python_interpreter"] = str(interpreter)
        fleet.host_vars[name]["gpu_runtime_command"] = f"{node.root}/fleetcheck-gpu"
