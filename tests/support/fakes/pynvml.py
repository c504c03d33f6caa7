"""A stand-in for nvidia-ml-py that answers from the node's description. What that lacks is "not supported"."""

import time
from types import SimpleNamespace

import _world

_world.require("pynvml")
nvmlGpuFabricInfo_v2 = nvmlEccSramErrorStatus_v1 = 1
c_nvmlGpuFabricInfoV_t = c_nvmlEccSramErrorStatus_v1_t = SimpleNamespace
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__(f"stand-in error {value}")
        self.value = value


def byref(structure):
    return structure


def _visible():
    return [gpu for gpu in _world.SPEC["gpus"] if gpu["in_nvml"]]


def _shaped(value):
    if isinstance(value, dict):
        return SimpleNamespace(**value)
    if isinstance(value, list):
        return [_shaped(item) for item in value]
    return value.encode() if isinstance(value, str) and _world.SPEC["old_binding"] else value


def _answer(entry):
    _world.misbehave(entry.get("misbehave"))
    if "code" in entry:
        raise NVMLError(entry["code"])
    if "under_load" in entry and _world.in_load_window():
        return _shaped(entry["under_load"])
    return _shaped(entry["after"] if "after" in entry and _world.loaded_at else entry["value"])


def nvmlInit():
    _answer(_world.SPEC["nvml"].get("nvmlInit", {"value": None}))


def nvmlDeviceGetCount():
    return len(_visible())


def nvmlDeviceGetHandleByIndex(index):
    if index >= len(_visible()):
        raise NVMLError(2)
    _answer(_visible()[index]["nvml"].get("handle", {"value": None}))
    return _visible()[index]


def nvmlDeviceGetHandleByUUID(uuid):
    return nvmlDeviceGetHandleByIndex([gpu["uuid"] for gpu in _visible()].index(uuid))


def nvmlDeviceGetFieldValues(gpu, fields):
    def field(name):
        entry = gpu["fields"].get(name, {"return": 3})
        if entry["return"]:
            return SimpleNamespace(nvmlReturn=entry["return"], valueType=1, value=None)
        return SimpleNamespace(
            nvmlReturn=0, valueType=entry["type"], value=SimpleNamespace(**{_MEMBERS[entry["type"]]: _answer(entry)})
        )

    return [field(name[0] if isinstance(name, tuple) else name) for name in fields]


def __getattr__(name):
    if name.startswith("NVML_FI_"):
        return name
    if not name.startswith("nvml"):
        raise AttributeError(name)

    def call(*arguments):
        if not name.startswith("nvmlDevice"):
            return _answer(_world.SPEC["nvml"].get(name, {"code": 3}))
        gpu, *rest = arguments
        if name == "nvmlDeviceGetPcieThroughput":
            _world.sampled_at = time.monotonic()
        if rest and isinstance(rest[0], SimpleNamespace):
            return vars(rest[0]).update(vars(_answer(gpu["nvml"].get(name, {"code": 3}))))
        key = f"{name}({','.join(map(str, rest))})" if rest else name
        return _answer(gpu["nvml"].get(key, {"code": 3}))

    return call
