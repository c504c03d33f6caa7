"""The probe between nodes. Beside the other probes it calls the roll; in each round it attends the meetings."""

from __future__ import annotations

import re
from typing import cast

from ..._collectives.options import NCCL_ARGUMENTS, covers_nccl, parse_nccl_options
from ..._core.input import BadInput, parse_boolean, parse_label, shown
from ..._core.probe import Probe, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._hardware.nccl.settings import site_settings
from . import checks as thresholds
from . import display, rules
from . import rules as group_rules
from .discovery import call_the_roll
from .record import InternodeGroup, InternodeNode, InternodePair, InternodeParameters, InternodePort
from .retests import tested_again
from .schedule import SchedulePhase
from .trials import attend


def _address(value: object) -> str | None:
    address = parse_label(value, "gpu_validate_internode_address")
    if address and (
        not re.fullmatch(r"[\w.-]+|[0-9a-fA-F:.]*:[0-9a-fA-F:.]*:[0-9a-fA-F:.]*", address) or not address.strip("0.:")
    ):
        raise BadInput(
            f"gpu_validate_internode_address is {shown(value)}; give one IP address or host name, with no port."
        )
    return address


def _port_range(value: object) -> list[int]:
    numbers = re.fullmatch(r"[\[\s']*(\d{1,5})(?:[-:,.\s'\N{EN DASH}]+(\d{1,5}))?[\]\s']*", str(value))
    are_two_ports = "," in str(value) and "[" not in str(value)
    first, last = (int(numbers[1]), int(numbers[2] or numbers[1])) if numbers and not are_two_ports else (0, 0)
    if not 1024 <= first <= last <= 65535:
        raise BadInput(
            f"gpu_validate_internode_ports is {shown(value)}; give a range from 1024 up, such as 29600-29615."
        )
    return [first, last]


def parse(options: Json) -> InternodeParameters:
    return {
        **parse_nccl_options(options),
        "group": parse_label(options["group"], "gpu_validate_internode_group"),
        "rack": parse_label(options["rack"], "gpu_validate_rack"),
        "address": _address(options["address"]),
        "ports": _port_range(options["ports"]),
        "cross_rails": parse_boolean(options["cross_rails"], "cross_rails"),
        "agenda": cast("list[SchedulePhase]", options["agenda"] or []),
    }


def covers(newer: InternodeParameters, older: InternodeParameters) -> bool:
    return covers_nccl(newer, older) and newer["cross_rails"] >= older["cross_rails"]


def measure(context: ProbeContext[InternodeParameters]) -> Measurements:
    if context.survey.problem:
        return Measurements({})
    site = site_settings(context.settings.host_root, context.parameters["nccl_environment"])
    if not context.parameters["agenda"]:
        return Measurements({}, {"roll_call": call_the_roll(context, site)})
    attendance, problem = attend(context, site)
    return Measurements({}, {"attendance": attendance, "problem": problem})


INTERNODE: Probe[InternodeParameters] = Probe(
    name="internode",
    levels={},
    loads=True,
    spans_nodes=True,
    libraries=("nvml", "cupy", "nvrtc", "nccl"),
    arguments={
        **NCCL_ARGUMENTS,
        "repeats": {"type": "int", "default": 5},
        "step_timeout": {"type": "str", "default": "20s"},
        "group": {"type": "str"},
        "rack": {"type": "str"},
        "address": {"type": "str"},
        "ports": {"type": "str", "default": "29600-29615"},
        "cross_rails": {"type": "bool", "default": False},
        "agenda": {"type": "list"},
    },
    variables={
        "group": "gpu_validate_internode_group",
        "rack": "gpu_validate_rack",
        "address": "gpu_validate_internode_address",
        "ports": "gpu_validate_internode_ports",
    },
    parse=parse,
    describe=lambda parameters: format_bytes(parameters["size_bytes"]),
    work_s=lambda _parameters: 0.1,
    covers=covers,
    tested_again=tested_again,
    measure=measure,
    thresholds=thresholds.THRESHOLDS,
    scopes=(
        Scope("node", InternodeNode, rules.judge_node, panels=display.node_panels),
        Scope("port", InternodePort, rules.judge_port, (display.RAIL_RATE,), display.port_panels, columns=("rail",)),
        Scope(
            "pair",
            InternodePair,
            lambda *_: (),
            (display.PAIR_RATE,),
            display.pair_panels,
            columns=("partner", "round"),
        ),
        Scope(
            "group",
            InternodeGroup,
            group_rules.judge_group,
            (group_rules.RATE, group_rules.LATENCY),
            display.group_panels,
        ),
    ),
)
