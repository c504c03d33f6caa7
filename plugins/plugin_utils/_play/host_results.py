"""Does for the hosts of a fan-out step (steps/fanout.py) what Ansible does with each host's own task result.

That is to register the result and set its facts. Only Ansible's main process can, so the callback calls this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from .._report.text import shortened
from .._settings.hostlists import fold_hosts
from . import store
from .ansible_adapter import register, set_facts
from .memory import deduplicated

# The variable in which each step's own task registers its result.
_REGISTERED_AS = {"plan": "gpu_validate_plan", "gate_plan_loads": "gpu_gate_plan", "verdict": "gpu_validate_result"}
_LONGEST_LIST = 200


class HostResults:
    def __init__(self) -> None:
        self._verdict_facts: dict[str, Json] = {}  # by host

    def take(self, play: Any, step: str) -> Iterator[tuple[str, Json]]:
        """Yield each host and its result of the step that has just run for all hosts."""
        for host in store.HOSTS_WITH_A_RESULT.require():
            result = store.HOST_RESULT.require(host)
            if step == "verdict":
                result = deduplicated(result)
                self._verdict_facts[host] = result.get("ansible_facts", {})
            elif "ansible_facts" in result:
                set_facts(play, host, result["ansible_facts"])
            if step in _REGISTERED_AS:
                registered = {key: value for key, value in result.items() if key != "ansible_facts"}
                register(play, host, _REGISTERED_AS[step], registered | {"failed": False})
            yield host, result
        store.HOST_RESULT.remove_all()

    def set_verdict_facts(self, play: Any) -> None:
        """Call this once our own tasks are over. The facts are large, and Ansible copies them for each later task."""
        for host, facts in self._verdict_facts.items():
            set_facts(play, host, facts)
        self._verdict_facts = {}


def take_summary_of_ways() -> str | None:
    """Say how many hosts ClusterShell served, and why the others went Ansible's way. None if it was not used."""
    by_reason = defaultdict(list)
    for way in store.WAY.read_all():
        by_reason[way.why_ansible].append(way.host)
    store.WAY.remove_all()
    if not by_reason:
        return None
    served = by_reason.pop(None, [])
    others = sum(map(len, by_reason.values()))
    lines = [f"Through ClusterShell: {plural(len(served), 'host')}. By Ansible's way: {others}."]
    for reason, hosts in sorted(by_reason.items(), key=lambda item: (-len(item[1]), item[0])):
        lines.append(f"  {len(hosts)} for {reason}: {shortened(fold_hosts(hosts), _LONGEST_LIST)}")
    return "\n".join(lines)
