"""Runs a *wave* of shell commands with ClusterShell, on the controller or on one gateway. It runs as a script.

Each wave has a process of its own, because ClusterShell forks for each command, which is slow in a process as large as
Ansible's, and frees a gateway's resources only when its connection ends.

The standard input is JSON: `gateway`, and `commands`, which has a command and its one line of input for each node's
label. The output has a JSON list for each event: [label, a line of its output], or [label, null] once it has ended.
What ClusterShell says of the gateway itself has the label "gateway".
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import NodeSet
from ClusterShell.Task import task_self
from ClusterShell.Topology import TopologyGraph, TopologyTree
from ClusterShell.Worker.Exec import ExecClient, ExecWorker

# ClusterShell runs one command, with one input, for all nodes. So each node's own command and input are lines of that
# input, after the node's label (%h). They are picked out before ssh starts, so no node gets another's.
# `read` takes the first line, and leaves the second on the standard input for ssh.
_RUN_OWN_LINES = """sed -n 's/^%h //p' | { read -r command; eval "$command"; }"""


class _Reporter(EventHandler):
    def ev_read(self, worker: object, node: str, sname: str, msg: bytes) -> None:
        self._print(node, msg.decode(errors="replace"))

    def ev_hup(self, worker: object, node: str, rc: int) -> None:
        self._print(node, None)

    @staticmethod
    def _print(node: str, line: str | None) -> None:
        print(json.dumps([node, line]), flush=True)


def _topology(nodes: NodeSet) -> TopologyTree:
    graph = TopologyGraph()
    graph.add_route(NodeSet("controller"), NodeSet("gateway"))
    graph.add_route(NodeSet("gateway"), nodes)
    return graph.to_tree("controller")


def _gateway_worker(ssh: list[str]) -> type[ExecWorker]:
    """Return a worker that logs in to the gateway with the inventory's ssh command, and not with ClusterShell's."""

    class Client(ExecClient):
        def _build_cmd(self) -> tuple[list[str], None]:
            return [*ssh, self.command], None

    class Worker(ExecWorker):
        SHELL_CLASS = Client

    return Worker


def run_wave(gateway: dict[str, Any] | None, commands: dict[str, list[str]]) -> None:
    task, nodes = task_self(), NodeSet.fromlist(commands)
    task.set_default("stdout_msgtree", False)
    task.set_default("stderr_msgtree", False)
    task.set_info("fanout", len(commands))
    if gateway:
        os.environ.pop("PYTHONPATH", None)  # ClusterShell would pass it on to the gateway.
        os.environ["CLUSTERSHELL_GW_PYTHON_EXECUTABLE"] = gateway["python"]
        task.topology = _topology(nodes)
        task.set_default("auto_tree", True)
        task.set_default("distant_worker", _gateway_worker(gateway["ssh"]))
        task.set_info("grooming_delay", 0)  # The gateway then passes each line on at once.
    worker = task.shell(_RUN_OWN_LINES, nodes=nodes, handler=_Reporter(), remote=False, tree=bool(gateway))
    worker.write("".join(f"{label} {line}\n" for label, lines in commands.items() for line in lines).encode())
    worker.set_write_eof()
    task.resume()


if __name__ == "__main__":
    run_wave(**json.load(sys.stdin))
