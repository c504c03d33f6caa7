"""A toy probe that spans nodes. A test copies this folder to _probes/relay, and relay_rounds to _rounds/relay.

A node reads its address and its rate from files. A pair's rate is the lower of its two nodes' rates.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.finding import Check, Finding
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import JudgedNode, PartEntry, View
from ..._core.repair import NO_REPAIR
from ..._core.threshold import Limits

LEAST_GBS = 10
SLOW = Check(
    "relay.slow", "fail: a node is slow with every partner", "Relays must be quick.", "Wind it up.", repair=NO_REPAIR
)


class RelayPair(PartEntry):
    partner_address: str
    relay_gbs: float


def measure(context: ProbeContext[Any]) -> Measurements:
    folder = Path(context.settings.host_root, "sys/class/relay")
    if not (partner_address := context.parameters["partner_address"]):
        return Measurements({}, {"discovery": {"address": (folder / "address").read_text().strip()}})
    return Measurements({}, {"sent": {"to": partner_address, "gbs": float((folder / "rate").read_text())}})


def judge_node(_node: JudgedNode, view: View[Any, JudgedNode], _limits: Limits) -> Iterator[Finding]:
    rates = [pair["relay_gbs"] for pair in view.record.get("pairs", [])]
    if len(rates) > 1 and max(rates) < LEAST_GBS:
        yield SLOW.fail(f"The node is slow with {len(rates)} partners.")


RELAY: Probe[Any] = Probe(
    name="relay",
    loads=True,
    spans_nodes=True,
    options=Options(arguments={"partner_address": {"type": "str"}}, parse=dict, levels={}),
    execution=Execution(measure=measure, work_s=lambda _parameters: 0.1),
    judging=Judging(scopes=(Scope("node", JudgedNode, judge_node), Scope("pair", RelayPair, lambda *_: ()))),
    retest=Retest(covers=lambda _newer, _older: True),
)
