"""The probe `internode`. Its first probe job on a node finds the RDMA ports, and each later one runs NCCL tests."""

from __future__ import annotations

import re
from typing import cast

from ..._collectives.options import NCCL_ARGUMENTS, covers_nccl, parse_nccl_options
from ..._core.input import BadInput, parse_boolean, parse_label, shown
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._hardware.nccl.settings import site_settings
from . import checks, display, rules
from .discovery import discover
from .record import InternodeDomain, InternodeGroup, InternodeNode, InternodePair, InternodeParameters, InternodePort
from .retests import tested_again
from .schedule import SchedulePhase
from .trials import run_schedule

_HOST_NAME_OR_IPV4 = r"[\w.-]+"
_IPV6 = r"[0-9a-fA-F:.]*:[0-9a-fA-F:.]*:[0-9a-fA-F:.]*"
# One or two numbers, with almost any separator. YAML may also have made a list of them.
_PORT_RANGE = r"[\[\s']*(\d{1,5})(?:[-:,.\s'\N{EN DASH}]+(\d{1,5}))?[\]\s']*"


def _parse_address(value: object) -> str | None:
    address = parse_label(value, "gpu_validate_internode_address")
    if not address:
        return address
    is_wildcard = not address.strip("0.:")  # such as 0.0.0.0, to which no other node could connect
    if is_wildcard or not re.fullmatch(f"{_HOST_NAME_OR_IPV4}|{_IPV6}", address):
        raise BadInput(
            f"gpu_validate_internode_address is {shown(value)}; give one IP address or host name, with no port."
        )
    return address


def _parse_port_range(value: object) -> list[int]:
    text = str(value)
    # "29600,29615" lists two TCP ports, and must not be read as a range.
    names_two_ports = "," in text and "[" not in text
    if (numbers := re.fullmatch(_PORT_RANGE, text)) and not names_two_ports:
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if 1024 <= first <= last <= 65535:
            return [first, last]
    raise BadInput(f"gpu_validate_internode_ports is {shown(value)}; give a range from 1024 up, such as 29600-29615.")


def parse(options: Json) -> InternodeParameters:
    return {
        **parse_nccl_options(options),
        "group": parse_label(options["group"], "gpu_validate_internode_group"),
        "rack": parse_label(options["rack"], "gpu_validate_rack"),
        "address": _parse_address(options["address"]),
        "ports": _parse_port_range(options["ports"]),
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
        return Measurements({}, {"discovery": discover(context, site)})
    results, problem = run_schedule(context, site)
    return Measurements({}, {"schedule_results": results, "problem": problem})


INTERNODE: Probe[InternodeParameters] = Probe(
    name="internode",
    loads=True,
    spans_nodes=True,
    options=Options(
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
        parse=parse,
        levels={},
        describe=lambda parameters: format_bytes(parameters["size_bytes"]),
        variables={
            "group": "gpu_validate_internode_group",
            "rack": "gpu_validate_rack",
            "address": "gpu_validate_internode_address",
            "ports": "gpu_validate_internode_ports",
        },
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda _parameters: 0.1,
        libraries=("nvml", "cupy", "nvrtc", "nccl"),
    ),
    judging=Judging(
        scopes=(
            Scope("node", InternodeNode, rules.judge_node, panels=display.node_panels),
            Scope(
                "port", InternodePort, rules.judge_port, (display.RAIL_RATE,), display.port_panels, columns=("rail",)
            ),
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
                rules.judge_group,
                (display.GROUP_RATE, display.GROUP_LATENCY),
                display.group_panels,
            ),
            Scope(
                "domain",
                InternodeDomain,
                lambda *_: (),
                (display.TRAY_RATE, display.DOMAIN_RATE),
                display.domain_panels,
            ),
        ),
        thresholds=checks.THRESHOLDS,
    ),
    retest=Retest(
        covers=covers,
        tested_again=tested_again,
    ),
)
