"""Toy probes of links and ports, whose records a test gives any figures."""

import itertools

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.entries import part_entry
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import CHECKS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import Survey
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.metric import Metric, floors
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.panel import Fact
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe import (
    Execution,
    Judging,
    Options,
    Probe,
    Retest,
    Scope,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe_context import Measurements
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.record import PartEntry
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import link_id
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import METRICS, parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.probe_run import ProbeRun

# Any waivable check will do. A new Check would stay registered for all later tests.
SLOW = CHECKS["nvlink.errors"]


class Wire(PartEntry):
    push_gbs: float
    swap_gbs: float
    lag_us: float
    size: str


class Socket(PartEntry):
    plug_gbit: float
    plug_state: str
    plug_firmware: str


class Echo(PartEntry):
    echo_gbs: float


def _same_size(wire, _view, _platform):
    return (wire["size"],)


PUSH = Metric("push_gbs", "Push", "GB/s", comparable_when=_same_size, bounds=lambda *_: floors(warn=300, fail=200))
SWAP = Metric("swap_gbs", "Swap", "GB/s", comparable_when=_same_size)
LAG = Metric("lag_us", "Lag", "µs", "lower", comparable_when=_same_size, noise_percent=30)
PLUG = Metric("plug_gbit", "Plug rate", "Gbit/s", comparable_when=None)
ECHO = Metric("echo_gbs", "Echo", "GB/s", bounds=lambda *_: floors(fail=20))


def _probe(name, kind, entry, metrics, **more):
    def rules(part, view, _limits):
        if (reading := metrics[0].read(part, view)) and reading.crossed:
            yield SLOW.finding(reading.status, "Too slow.", measured=reading.value, limit=reading.crossed[1])

    scopes = (Scope(kind, entry, rules, metrics, **more),)
    return Probe(
        name,
        loads=False,
        options=Options({}, dict, {}),
        execution=Execution(lambda _: Measurements({}), lambda _: 0),
        judging=Judging(scopes),
        retest=Retest(lambda *_: True),
    )


def _socket_facts(socket, _view):
    return Fact("State", socket["plug_state"]), Fact("Firmware", socket["plug_firmware"])


WIRES = _probe("wires", "link", Wire, (PUSH, SWAP, LAG))
SOCKETS = _probe("sockets", "port", Socket, (PLUG,), panels=_socket_facts, columns=("plug_state", "plug_firmware"))
ECHOES = _probe("echoes", "port", Echo, (ECHO,))


def register(setitem):
    """Add the toy probes to the catalog. Pass monkeypatch.setitem, so that they are removed after the test."""
    for probe in (WIRES, SOCKETS, ECHOES):
        setitem(PROBES, probe.name, probe)
        for metric in probe.judging.scopes[0].metrics:
            setitem(METRICS, (probe.judging.scopes[0].kind, metric.key), metric)


def _with(facts, probe, entries):
    survey, found = (
        Survey(facts["gpu_info"], None, facts["gpu_info"]["gpus"]),
        Measurements({probe.judging.scopes[0].kind: entries}),
    )
    return facts | {probe.fact: ProbeRun(probe, {}, parse_settings({})).measured(survey, [], found, None)}


def with_links(facts, changes=lambda _source, _target: {}):
    """Add a record of links. `changes(source index, target index)` gives a link's own values, or None for no link."""
    sound = {"push_gbs": 400.0, "swap_gbs": 780.0, "lag_us": 2.0, "size": "large"}
    links = [
        part_entry(link_id(source["pci_address"], target["pci_address"]), "Wire") | sound | changed
        for source, target in itertools.permutations(facts["gpu_info"]["gpus"], 2)
        if (changed := changes(source["index"], target["index"])) is not None
    ]
    return _with(facts, WIRES, links)


def with_ports(facts, echoes=(45.0,) * 8, firmware="28.41.1000"):
    """Add two records of ports. A port whose echo is None is down, and only the probe `sockets` lists it."""
    ports = [(part_entry(f"nic{number}/1", "Toy NIC"), echo) for number, echo in enumerate(echoes)]
    states = [
        port | {"plug_gbit": echo and 400, "plug_state": "ACTIVE" if echo else "DOWN", "plug_firmware": firmware}
        for port, echo in ports
    ]
    return _with(_with(facts, SOCKETS, states), ECHOES, [port | {"echo_gbs": echo} for port, echo in ports if echo])
