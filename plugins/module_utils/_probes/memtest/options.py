"""The memory test's options."""

from __future__ import annotations

import math
import secrets
from collections.abc import Mapping

from ..._core.input import BadInput, Size, parse_boolean, parse_choice, parse_duration, parse_integer, parse_size, shown
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._patterns.kernels import MAX_SAMPLES
from .record import Flip, MemtestParameters
from .suites import SUITES, TESTS, resolve

BACKENDS = ["auto", "cuda", "opencl"]
ARGUMENTS: Json = {
    "size": {"type": "str", "default": "max"},
    "tests": {"type": "list", "elements": "str", "default": ["quick"]},
    "iterations": {"type": "int"},
    "duration": {"type": "str"},
    "fade_time": {"type": "str", "default": "60s"},
    "hot": {"type": "bool", "default": False},
    "seed": {"type": "int"},
    "backend": {"type": "str", "choices": BACKENDS, "default": "auto"},
    "platform": {"type": "str"},
    "device": {"type": "str"},
    "allow_cpu": {"type": "bool", "default": False},
    "inject": {
        "type": "list",
        "elements": "dict",
        "options": {"offset": {"type": "int", "required": True}, "bit": {"type": "int", "required": True}},
    },
}
_PASS_S = 0.05  # One pass over a data-centre card. It varies little, because larger cards are also faster.
_SLOW_DEVICE_GBS = 2.0


def _flips(given: object, size: Size) -> list[Flip]:
    flips = set()
    for flip in given if isinstance(given, (list, tuple)) else [given] if given else []:
        if not isinstance(flip, Mapping) or set(flip) != {"offset", "bit"}:
            raise BadInput(f"inject has {shown(flip)}; each entry is {{offset: BYTE, bit: 0 to 7}}.")
        offset = parse_integer(flip["offset"], "inject's offset")
        if size.bytes and offset >= size.bytes:
            raise BadInput(f"inject has the offset {offset}, which is beyond the size of {format_bytes(size.bytes)}.")
        flips.add((offset, parse_integer(flip["bit"], "inject's bit", most=7)))
    if len(flips) > MAX_SAMPLES:
        raise BadInput(f"inject has {len(flips)} entries; the most is {MAX_SAMPLES}.")
    return [{"offset": offset, "bit": bit} for offset, bit in sorted(flips)]


def parse(options: Json) -> MemtestParameters:
    size = parse_size(options["size"])
    duration_s = None if options["duration"] is None else parse_duration(options["duration"], "duration")
    iterations = None if duration_s else 1
    if options["iterations"] is not None:
        iterations = parse_integer(options["iterations"], "iterations", 1, 1_000_000)
    backend = parse_choice(options["backend"], "backend", BACKENDS)
    choice = {key: None if options[key] is None else str(options[key]).strip() for key in ("platform", "device")}
    if backend == "cuda" and any(choice.values()):
        raise BadInput("platform and device choose an OpenCL device. With backend cuda, choose GPUs with gpus.")
    inject = _flips(options["inject"], size)
    return {
        "size_bytes": size.bytes,
        "size_percent": size.percent,
        "tests": resolve(options["tests"]),
        "iterations": iterations,
        "duration_s": duration_s,
        "fade_time_s": parse_duration(options["fade_time"], "fade_time"),
        "hot": parse_boolean(options["hot"], "hot"),
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
        "backend": "opencl" if any(choice.values()) else backend,
        "platform": choice["platform"],
        "device": choice["device"],
        "allow_cpu": parse_boolean(options["allow_cpu"], "allow_cpu"),
        "inject": inject,
        "drill": bool(inject),
    }


def _covers_the_size(newer: MemtestParameters, older: MemtestParameters) -> bool:
    if newer["size_bytes"] and older["size_bytes"]:
        return newer["size_bytes"] >= older["size_bytes"]
    if newer["size_percent"] and older["size_percent"]:
        return newer["size_percent"] >= older["size_percent"]
    # Bytes and a percentage cannot be compared without the card, so only all of it is sure to be enough.
    return newer["size_bytes"] is None and newer["size_percent"] is None


def _covers_the_repeats(newer: MemtestParameters, older: MemtestParameters) -> bool:
    """A run ends at whichever of its two limits comes first. Each of the newer run's must allow for the older run."""
    if older["iterations"] == 1:  # Every test runs at least once.
        return True
    enough_iterations = not newer["iterations"] or newer["iterations"] >= (older["iterations"] or math.inf)
    return enough_iterations and (not newer["duration_s"] or newer["duration_s"] >= (older["duration_s"] or math.inf))


def covers(newer: MemtestParameters, older: MemtestParameters) -> bool:
    waits = any(step.after_wait for name in older["tests"] if name in TESTS for step in TESTS[name].plan(0))
    return (
        set(newer["tests"]) >= set(older["tests"])
        and newer["hot"] >= older["hot"]
        and _covers_the_size(newer, older)
        and _covers_the_repeats(newer, older)
        and (not waits or newer["fade_time_s"] >= older["fade_time_s"])
    )


def with_suites(options: Json) -> Json:
    """Names a suite in place of its tests."""
    left, suites = list(options["tests"]), list[str]()
    for name, tests in sorted(SUITES.items(), key=lambda suite: -len(suite[1])):
        if set(tests) <= set(left):
            left, suites = [test for test in left if test not in tests], [*suites, name]
    return {**options, "tests": suites + left}


def work_s(parameters: MemtestParameters, size_bytes: int = 0, gbs: float = _SLOW_DEVICE_GBS) -> float:
    """With the region's size and the device's rate, where those are known."""
    pass_s = max(_PASS_S, 2 * size_bytes / gbs / 1e9)
    passes = [step for name in parameters["tests"] for step in TESTS[name].plan(0)]
    iteration_s = sum(pass_s + step.after_wait * parameters["fade_time_s"] for step in passes)
    if parameters["duration_s"] is None:
        return float(iteration_s * (parameters["iterations"] or 1))
    return float(min(parameters["duration_s"] + iteration_s, iteration_s * (parameters["iterations"] or 1e9)))


def check_fits(parameters: MemtestParameters, total_bytes: int | None, name: str | None) -> None:
    if not total_bytes:
        return
    has = f"{name} has {format_bytes(total_bytes)}"
    if parameters["size_bytes"] and parameters["size_bytes"] > total_bytes:
        raise BadInput(f"size is {format_bytes(parameters['size_bytes'])}, but {has}. Use max for all that is free.")
    for flip in parameters["inject"]:
        if flip["offset"] >= total_bytes:
            raise BadInput(f"inject has the offset {flip['offset']}, but {has}.")
