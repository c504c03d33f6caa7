"""The functions that workers run to list a node's GPUs: one worker reads the driver, and one reads each GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from .._core.problem import Problem
from .._core.untyped import Json
from .._hardware.device import Device
from .._hardware.drivers import open_device, open_driver
from .._worker import bootstrap
from .._worker.child import Channel


def start_driver() -> None:
    """Open the driver before the worker gets its task, to save time. If that fails, the task retries and reports it."""
    with contextlib.suppress(Problem):
        open_driver()


def survey_driver(channel: Channel[Json], _arguments: Json) -> None:
    driver = open_driver()
    channel.report({"count": driver.gpu_count(), **driver.describe()})


def _read_device(channel: Channel[Json], device: Device, readers: Mapping[str, str]) -> None:
    channel.report({"uuid": device.uuid(), "name": device.name()})
    channel.report({**device.describe(), "instances": device.mig_instances()})
    channel.report({"readings": {probe: bootstrap.function_named(name)(device) for probe, name in readers.items()}})


def survey_amd_gpu(channel: Channel[Json], arguments: Json) -> None:
    """A read of sysfs goes into the driver, so it can hang as any other call can."""
    _read_device(channel, open_device(arguments["gpu"], arguments["host_root"]), arguments["readers"])


def survey_gpu(channel: Channel[Json], arguments: Json) -> None:
    """Read one GPU. Its address and UUID are sent first, so that we know which GPU it was if a later call hangs."""
    device = open_driver().device_at(arguments["index"])
    channel.report({"index": arguments["index"], "pci_address": device.pci_address()})
    _read_device(channel, device, arguments["readers"])
