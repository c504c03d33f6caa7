"""NVML's functions: check the arguments against _nvml_api.py, then answer from the node's description."""

import ctypes

import _world
from _nvml_api import CONSTANTS, FUNCTIONS, VERSIONED

from ._structures import GpmSample, fill, structure

_UNINITIALIZED, _INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _VERSION_MISMATCH = 1, 2, 3, 6, 25
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_FIELD_NAMES = {number: name for name, number in CONSTANTS.items() if name.startswith("NVML_FI_")}
_SUCCEEDS, _UNSUPPORTED = {"value": None}, {"code": _NOT_SUPPORTED}

_open_count = 0


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__(f"stand-in error {value}")
        self.value = value


class _Handle:
    def __init__(self, gpu, index=None):
        self._gpu, self._index = gpu, index


def _is_field(field):
    numbers = field if isinstance(field, (tuple, list)) and len(field) == 2 else [field]
    return all(isinstance(number, int) for number in numbers) and numbers[0] in _FIELD_NAMES


def _fits(kind, argument):
    if kind.startswith("&"):
        return type(getattr(argument, "_obj", None)).__name__.startswith(kind[1:])
    if kind == "fields":
        return isinstance(argument, (list, tuple)) and all(map(_is_field, argument))
    if kind.startswith("c_"):
        return isinstance(argument, structure(kind))
    return isinstance(argument, {"handle": _Handle, "int": int, "text": (str, bytes), "sample": GpmSample}[kind])


def _answer(entry, gpu=None):
    _world.misbehave(entry.get("misbehave"))
    if "code" in entry:
        raise NVMLError(entry["code"])
    if "bytes" in entry:  # In hex. A binding decodes them as UTF-8, unless it is old.
        text = bytes.fromhex(entry["bytes"])
        return text if _world.SPEC["old_binding"] else text.decode()
    gpus = [gpu] if gpu else _world.GPUS
    if "under_load" in entry and any(each.in_load_window for each in gpus):
        return entry["under_load"]
    return entry["after"] if "after" in entry and any(each.loaded for each in gpus) else entry["value"]


def _shaped(value, result):
    if isinstance(value, dict):
        return fill(structure(result)(), value)
    if isinstance(value, list):
        return tuple(value) if result == "tuple" else [_shaped(item, result) for item in value]
    return value.encode() if isinstance(value, str) and _world.SPEC["old_binding"] else value


def _as_written(argument):
    """Return an argument as it is written in an answer's key: a number, a GPU's index, or a structure's name."""
    if isinstance(argument, _Handle):
        return str(argument._index)
    return type(argument._obj).__name__ if hasattr(argument, "_obj") else str(argument)


def _look_up(name, arguments, result):
    gpu = None
    if arguments and isinstance(arguments[0], _Handle):
        gpu, arguments = arguments[0]._gpu, arguments[1:]
        gpu.sampled |= name == "nvmlDeviceGetPcieThroughput"
    target = getattr(arguments[-1], "_obj", None) if arguments else None
    if target is not None and target._version and target.version != target._version:
        raise NVMLError(_VERSION_MISMATCH)
    answers = (gpu.spec if gpu else _world.SPEC)["nvml"]
    entry = answers.get(f"{name}({','.join(map(_as_written, arguments))})") or answers.get(name, _UNSUPPORTED)
    if name == "nvmlDeviceGetComputeRunningProcesses":
        return _shaped(_answer(entry, gpu) + gpu.processes(), result)
    if target is None:
        return _shaped(_answer(entry, gpu), result)
    fill(target, _answer(entry, gpu))
    return 0


def _init():
    global _open_count
    if not _world.finds_driver("libnvidia-ml.so.1"):
        raise NVMLError(12)  # library not found
    _answer(_world.SPEC["nvml"].get("nvmlInit", _SUCCEEDS))
    _open_count += 1


def _shutdown():
    global _open_count
    _open_count -= 1


def _handle_by_index(index):
    if not 0 <= index < len(_world.GPUS):
        raise NVMLError(_INVALID_ARGUMENT)
    gpu = _world.GPUS[index]
    _answer(gpu.spec["nvml"].get("handle", _SUCCEEDS), gpu)
    return _Handle(gpu, index)


def _handle_by_uuid(uuid):
    if isinstance(uuid, str) and _world.SPEC["old_binding"]:
        raise TypeError("A binding that gives text as bytes also takes it only as bytes")
    wanted = uuid.decode() if isinstance(uuid, bytes) else uuid
    for index, gpu in enumerate(_world.GPUS):
        if gpu.spec["uuid"] == wanted:
            return _handle_by_index(index)
    for instance in _world.INSTANCES:
        if instance.spec["uuid"] == wanted:
            return _Handle(instance)
    raise NVMLError(_NOT_FOUND)


def _instance_by_index(handle, index):
    gpu = handle._gpu
    _answer(gpu.spec["nvml"].get("nvmlDeviceGetMigDeviceHandleByIndex", _SUCCEEDS), gpu)
    for instance in gpu.spec["instances"]:
        if instance["mig_index"] == index:
            return _handle_by_uuid(instance["uuid"].encode())
    raise NVMLError(_NOT_FOUND)


def _field_values(handle, fields):
    gpu = handle._gpu
    _answer(gpu.spec["nvml"].get("nvmlDeviceGetFieldValues", _SUCCEEDS), gpu)
    values = (structure("c_nvmlFieldValue_t") * len(fields))()
    for value, field in zip(values, fields):
        number, scope = (field, 0) if isinstance(field, int) else field
        name, entries = _FIELD_NAMES[number], gpu.spec["fields"]
        entry = entries.get(f"{name}({scope})") or entries.get(name, {"return": _NOT_SUPPORTED})
        value.fieldId, value.scopeId, value.nvmlReturn = number, scope, entry["return"]
        if not entry["return"]:
            value.valueType = entry["type"]
            setattr(value.value, _VALUE_MEMBERS[entry["type"]], _answer(entry, gpu))
    return values


_gpm_samples = {}  # by address: the GPU that was sampled, or None


def _address(sample):
    return ctypes.cast(sample, ctypes.c_void_p).value


def _new_gpm_sample():
    address = max(_gpm_samples, default=0) + 1
    _gpm_samples[address] = None
    return ctypes.cast(address, GpmSample)


def _take_gpm_sample(handle, sample):
    if handle._gpu.spec["activity"] is None:
        raise NVMLError(_NOT_SUPPORTED)
    _gpm_samples[_address(sample)] = handle._gpu
    return sample


def _gpm_metrics(request):
    first, second = (_gpm_samples[_address(sample)] for sample in (request.sample1, request.sample2))
    if request.version != CONSTANTS["NVML_GPM_METRICS_GET_VERSION"] or first is None or first is not second:
        raise NVMLError(_INVALID_ARGUMENT)
    by_id = {CONSTANTS[f"NVML_GPM_METRIC_{name}"]: value for name, value in first.spec["activity"].items()}
    for metric in request.metrics[: request.numMetrics]:
        metric.nvmlReturn = 0 if metric.metricId in by_id else _NOT_SUPPORTED
        metric.value = by_id.get(metric.metricId, float("nan"))
    return request


# The functions that do more than look up an answer.
_SPECIAL = {
    "nvmlGpmMetricsGet": _gpm_metrics,
    "nvmlGpmSampleAlloc": _new_gpm_sample,
    "nvmlGpmSampleFree": lambda sample: _gpm_samples.pop(_address(sample)),
    "nvmlGpmSampleGet": _take_gpm_sample,
    "nvmlInit": _init,
    "nvmlShutdown": _shutdown,
    "nvmlDeviceGetCount": lambda: len(_world.GPUS),
    "nvmlDeviceGetHandleByIndex": _handle_by_index,
    "nvmlDeviceGetHandleByUUID": _handle_by_uuid,
    "nvmlDeviceGetMigDeviceHandleByIndex": _instance_by_index,
    "nvmlDeviceGetFieldValues": _field_values,
}


def function(name):
    takes, _, result = FUNCTIONS[name].partition("->")
    kinds = takes.split()

    def call(*arguments):
        shape = result.strip()
        if name in VERSIONED and arguments[len(kinds) :] == (CONSTANTS[VERSIONED[name][0]],):
            arguments, shape = arguments[:-1], VERSIONED[name][1]
        if len(arguments) != len(kinds) or not all(map(_fits, kinds, arguments)):
            raise TypeError(f"{name} takes ({', '.join(kinds)}), not {arguments}")
        if not _open_count and name != "nvmlInit":
            raise NVMLError(_UNINITIALIZED)
        return _SPECIAL[name](*arguments) if name in _SPECIAL else _look_up(name, arguments, shape)

    return call
