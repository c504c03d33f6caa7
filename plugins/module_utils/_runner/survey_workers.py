"""The functions that workers run to list a node's GPUs: one worker reads the driver, and one reads each GPU."""

from __future__ import annotations

import contextlib

from .._core.problem import Problem
from .._core.untyped import Json
from .._hardware.drivers import open_driver
from .._worker import bootstrap
from .._worker.child import Channel


def start_driver() -> None:
    """Open the driver before the worker gets its task, to save time. If that fails, the task retries and reports it."""
    with contextlib.suppress(Problem):
        open_driver()


def survey_driver(channel: Channel[Json], _arguments: Json) -> None:
    driver = open_driver()
    channel.report({"count": driver.gpu_count(), **driver.describe()})


def survey_gpu(channel: Channel[Json], arguments: Json) -> None:
    """Read one GPU. Its address and UUID are sent first, so that we know which GPU it was if a later call hangs."""
    device = open_driver().device_at(arguments["index"])
    channel.report({"index": arguments["index"], "pci_address": device.pci_address()})
    channel.report({"uuid": device.uuid(), "name": device.name()})
    channel.report({**device.describe(), "instances": device.mig_instances()})
    readers = arguments["readers"].items()
    channel.report({"readings": {probe: bootstrap.function_named(name)(device) for probe, name in readers}})
