"""Kubernetes: a held node has the gate's NoSchedule taint. Other taints, and cordons, are left to their owners."""

from __future__ import annotations

import json
import re

from .decision import Decision
from .reason import Reason
from .scheduler import Change, NodeState, NodeUsage, Reservation, RunCommands
from .settings import GateSettings

LABEL = "fleetcheck.gpu/verdict"
ANNOTATION = "fleetcheck.gpu/reason"  # The reason is an annotation, because a label cannot hold a sentence.
# Only these fields are listed, because whole Node objects come to tens of megabytes on a large cluster.
_FIELDS = (
    "metadata.name",
    "spec.taints",
    "spec.unschedulable",
    "status.capacity",
    "metadata.labels." + LABEL.replace(".", r"\."),
    "metadata.annotations." + ANNOTATION.replace(".", r"\."),
)
_LINE = r'{"\t"}'.join(f"{{.{field}}}" for field in _FIELDS) + r'{"\n"}'
# This taint keeps pods off a node during its load. Its value is "<Unix time at which it ends>-<the run's token>".
RESERVED = "fleetcheck.gpu/reserved"
_CORDON = "node.kubernetes.io/unschedulable"
_POD_LINE = (
    r'{.spec.nodeName}{"\t"}{.spec.containers[*].resources}{.spec.initContainers[*].resources}'
    r'{"\t"}{.spec.resourceClaims}{"\t"}{.metadata.ownerReferences[0].kind}'
    r'{"\t"}{.metadata.namespace}/{.metadata.name}{"\n"}'
)
_OWNERS_OF_A_NODES_PODS = ("DaemonSet", "Node")  # Their pods belong to the node itself, and return after a reboot.
# Such as nvidia.com/gpu, nvidia.com/mig-1g.10gb, amd.com/gpu, and amd.com/cpx_nps4 for an AMD card's partitions.
_KIND_OF_GPU = re.compile(r'/(?:p?gpu|mig-|[a-z]px_nps)[^"]*":')
_SOME_GPUS = re.compile(_KIND_OF_GPU.pattern + r'"(?!0")')
_DAEMON_SET_LINE = r'{.metadata.name}{"\t"}{.spec.template.spec.tolerations}{"\n"}'
# The DaemonSets that must run on a node for it to get its driver. Node Feature Discovery is among them, because the GPU
# Operator installs the driver only on nodes that it has labelled.
_BRINGS_THE_DRIVER = re.compile(r"nvidia-.*driver|node-feature-discovery-worker|nfd-worker")


def _tolerates(tolerations: str, taint: str) -> bool:
    for each in json.loads(tolerations or "[]"):
        matches = each["key"] == taint if each.get("key") else each.get("operator") == "Exists"
        if matches and each.get("effect", "NoSchedule") == "NoSchedule":
            return True
    return False


def asks_for_gpus(resources: str, claims: str) -> bool:
    """Return whether a pod asks for a GPU. Any DRA resource claim counts, as the claim may be for a GPU."""
    return bool(claims or _SOME_GPUS.search(resources))


def _ends_at(state: NodeState) -> int:
    """Return when the node's reservation ends, as a Unix time, or 0 if the taint does not say."""
    found = re.match(r"\d{1,12}", state.reserved or "")
    return int(found[0]) if found else 0


class Kubernetes:
    title = "Kubernetes"
    nodes_per_command = 10  # After ten nodes, kubectl throttles itself to five requests a second.
    listing: tuple[str, ...] = ("get", "nodes", f"--output=jsonpath={{range .items[*]}}{_LINE}{{end}}")
    usage_listing: tuple[str, ...] = (
        *("get", "pods", "--all-namespaces", "--field-selector=status.phase!=Succeeded,status.phase!=Failed"),
        f"--output=jsonpath={{range .items[*]}}{_POD_LINE}{{end}}",
    )
    driver_listing: tuple[str, ...] = (
        *("get", "daemonsets", "--all-namespaces"),
        f"--output=jsonpath={{range .items[*]}}{_DAEMON_SET_LINE}{{end}}",
    )
    settle_s = 2.0  # The scheduler chooses a pod's node first, and the pod is listed on that node only a moment later.

    def parse(self, listing: str) -> dict[str, NodeState]:
        nodes = {}
        for line in listing.split("\n"):
            row = line.split("\t", len(_FIELDS) - 1)
            if len(row) != len(_FIELDS):
                continue
            name, taints_json, cordon, capacity, label, reason = row
            every = json.loads(taints_json or "[]")
            taints = {taint["key"]: taint.get("value", "") for taint in every if taint["effect"] == "NoSchedule"}
            flags = {*taints, _CORDON} if cordon == "true" else set(taints)
            # Any GPU capacity counts, even 0, which is what a node lists after it has lost its GPUs.
            has_gpus = bool(_KIND_OF_GPU.search(capacity))
            nodes[name] = NodeState(frozenset(flags), reason, label, taints.get(RESERVED), has_gpus=has_gpus)
        return nodes

    def resolve_doubts(self, nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
        return nodes

    def is_closed(self, settings: GateSettings, state: NodeState) -> bool:
        """Only a cordon or the gate's taint closes a node. GPU nodes often have other taints, which jobs tolerate."""
        return settings.taint in state.flags or _CORDON in state.flags

    def is_also_closed_by_others(self, state: NodeState) -> bool:
        return _CORDON in state.flags

    def our_reason(self, settings: GateSettings, state: NodeState) -> Reason | None:
        """Read the reason from the gate's annotation. If a person has removed the gate's taint, there is none."""
        return Reason.parse(state.reason) if settings.taint in state.flags else None

    def changes(self, settings: GateSettings, decision: Decision, state: NodeState) -> list[Change]:
        taint, tainted = f"{settings.taint}:NoSchedule", settings.taint in state.flags
        changes = []
        if decision.hold and not tainted:
            changes.append(Change(0, "taint", ("taint", taint)))
        if state.label != decision.status:
            changes.append(Change(1, f"label {decision.status}", ("label", f"{LABEL}={decision.status}")))
        if state.reason != str(decision.hold or ""):
            annotation = f"{ANNOTATION}={decision.hold}" if decision.hold else f"{ANNOTATION}-"
            changes.append(Change(2, "annotate", ("annotate", annotation)))
        if tainted and not decision.hold:
            changes.append(Change(3, "untaint", ("taint", f"{taint}-"), opens=True))
        return changes

    def upkeep(self, state: NodeState) -> list[Change]:
        return []

    def keeps_the_driver_off(self, settings: GateSettings, driver_listing: str | None) -> str | None:
        taint = settings.taint
        if driver_listing is None:
            return f"It has the taint {taint}, which the GPU Operator's pods do not tolerate by default."
        rows = (line.split("\t") for line in driver_listing.splitlines())
        names = [name for name, given in rows if _BRINGS_THE_DRIVER.search(name) and not _tolerates(given, taint)]
        return f"Its taint {taint} keeps off the pods of {', '.join(sorted(set(names)))}." if names else None

    def closed_by_others(self, settings: GateSettings, state: NodeState) -> str | None:
        return None

    def arguments(self, change: Change, nodes: list[str]) -> list[str]:
        verb, argument = change.words
        return [verb, "nodes", *nodes, argument, "--overwrite"]

    def _taint_commands(self, nodes: list[str], taint: str) -> list[list[str]]:
        change, step = Change(0, "reserve", ("taint", taint)), self.nodes_per_command
        return [self.arguments(change, nodes[first : first + step]) for first in range(0, len(nodes), step)]

    def usage(self, nodes: dict[str, NodeState], usage_listing: str, now: float) -> NodeUsage:
        busy, other_work = [], {}
        for line in usage_listing.splitlines():
            node, resources, claims, owner, name = line.split("\t")
            if asks_for_gpus(resources, claims):
                busy.append(node)
            elif owner not in _OWNERS_OF_A_NODES_PODS:
                other_work[node] = f"the pod {name} runs there"
        reserved = [name for name, state in nodes.items() if state.reserved and _ends_at(state) > now]
        return NodeUsage(
            dict.fromkeys(busy, "a pod holds a GPU"),
            dict.fromkeys(reserved, "another run has reserved it"),
            set(),
            len(reserved),
            other_work,
        )

    def reserve(self, nodes: list[str], reservation: Reservation) -> list[list[str]]:
        return self._taint_commands(nodes, f"{RESERVED}={reservation.until}-{reservation.token}:NoSchedule")

    def has_reserved(self, state: NodeState, usage_listing: str, token: str) -> bool:
        return str(state.reserved).endswith(f"-{token}")

    def unreserve(self, nodes: list[str], remaining: list[str], token: str) -> list[list[str]]:
        return self._taint_commands(nodes, f"{RESERVED}:NoSchedule-")

    def lift_the_expired(self, nodes: dict[str, NodeState], now: float) -> list[list[str]]:
        expired = [name for name, state in nodes.items() if state.reserved is not None and _ends_at(state) <= now]
        return self.unreserve(expired, [], "")
