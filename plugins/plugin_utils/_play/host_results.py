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
from .recording import Recording
from .validations import verdict_facts

# The variable in which each step's own task registers its result.
_REGISTERED_AS = {
    "plan": "gpu_validate_plan",
    "gate_plan_loads": "gpu_gate_plan",
    "gate_plan": "gpu_gate_plan",
    "verdict": "gpu_validate_result",
}
_LONGEST_LIST = 200


def take_host_results(play: Any, step: str, recording: Recording | None) -> Iterator[tuple[str, Json]]:
    """Register each host's result of the step that has just run for all hosts, set its facts, and yield both."""
    for host in store.HOSTS_WITH_A_RESULT.require():
        result = store.HOST_RESULT.require(host)
        if step == "verdict" and recording and not recording.run.header["check_mode"]:
            # These facts are large, so they share the run's records, and do not come as a copy in the result.
            set_facts(play, host, verdict_facts(recording.run.hosts[host], result))
        elif facts := result.pop("ansible_facts", None):
            set_facts(play, host, facts)
        if step in _REGISTERED_AS:
            register(play, host, _REGISTERED_AS[step], result | {"failed": False})
        yield host, result
    store.HOST_RESULT.remove_all()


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
