"""The network test's planner. It is the only part of this package that the play's steps call."""

from __future__ import annotations

import secrets
from typing import Any, ClassVar, cast

from ....module_utils._core.probe import Probe
from ....module_utils._core.probe_context import Measurements
from ....module_utils._core.record import Record
from ....module_utils._core.threshold import limits_for
from ....module_utils._core.untyped import Json
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._probes.internode.schedule import SchedulePhase
from ....module_utils._probes.internode.trials import RANK_START_UP_S, STEPS_PER_PHASE
from ..protocol import DISCOVERY, NodeAssignment, NodeResults
from .measurements import measurements_by_host
from .network_test import NetworkPairing, NetworkTest, RoundsNode, number_the_rails
from .next_pairings import next_pairings
from .schedules import schedules_by_host
from .trays import nvlink_test, with_nvlink_results

_TYPICAL_PHASE_S = 8.0


def _node(name: str, discovery: Record) -> RoundsNode:
    model, parameters = discovery["node"]["model"], cast(InternodeParameters, discovery["parameters"])
    limits = limits_for(discovery["thresholds"], discovery["model_thresholds"], model)
    return RoundsNode(name, model, parameters, cast(Json, discovery["node"])[DISCOVERY], limits)


def _assignment(node: RoundsNode, schedule: list[SchedulePhase], launch_s: float) -> NodeAssignment:
    for phase in schedule:
        # Wait longer for the partner, whose probe job may be the last one that Ansible starts.
        if phase["wait_until_s"]:
            phase["wait_until_s"] += launch_s
    waiting_s = max(phase["wait_until_s"] for phase in schedule)
    working_s = sum(RANK_START_UP_S + (STEPS_PER_PHASE + 1) * phase["step_timeout_s"] for phase in schedule)
    options = {"agenda": schedule, "address": node.discovery["address"]}
    return NodeAssignment(options, launch_s + _TYPICAL_PHASE_S * len(schedule), waiting_s + working_s)


class InternodePlanner:
    probe: ClassVar[Probe[Any]] = INTERNODE

    def __init__(self, nodes: dict[str, NodeResults], pairings: list[NetworkPairing]) -> None:
        test = NetworkTest(number_the_rails([_node(name, node.discovery) for name, node in nodes.items()]))
        test.pairings = [pairing for pairing in pairings if not pairing["over_nvlink"]]
        for name, node in nodes.items():
            if node.problem:
                test.lost[name] = node.problem
            for record in node.job_records:
                if results := cast(Json, record["node"]).get("schedule_results"):
                    test.results[name].update(results["trials"])
                    test.memory_errors[name].update(results["ecc"])
        self._test = test
        self._nvlink = nvlink_test(test, [pairing for pairing in pairings if pairing["over_nvlink"]])

    def next_pairings(self, stage: int, batch_size: int) -> list[NetworkPairing]:
        return next_pairings(self._test, stage, batch_size) + next_pairings(self._nvlink, stage, batch_size)

    def assignments(self, batch: list[NetworkPairing], launch_s: float) -> dict[str, NodeAssignment]:
        schedules = schedules_by_host(batch, self._test.nodes, secrets.token_hex(16))
        return {host: _assignment(self._test.nodes[host], schedule, launch_s) for host, schedule in schedules.items()}

    def measurements(self) -> dict[str, Measurements]:
        return with_nvlink_results(measurements_by_host(self._test), self._test, self._nvlink)
