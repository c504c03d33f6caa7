"""NVML's structures, built from their lines in _nvml_api.py when they are first used."""

import ctypes
import functools

import _world
from _nvml_api import CONSTANTS, STRUCTURES, UNIONS

_ANY_FIELD = {field.partition(":")[0].partition("=")[0] for line in STRUCTURES.values() for field in line.split()}


class _Strict:
    _version = None

    def __init__(self):
        if self._version:
            self.version = self._version

    def __getattribute__(self, name):
        value = super().__getattribute__(name)
        return value.decode() if isinstance(value, bytes) and not _world.SPEC["old_binding"] else value

    def __getattr__(self, name):
        # The product may ask for a field of a newer version. A field that no structure has is misspelt.
        if not name.startswith("_") and name not in _ANY_FIELD:
            _world.end_process(f"No structure of pynvml has a field {name}.")
        raise AttributeError(f"{type(self).__name__} has no field {name}")

    def __setattr__(self, name, value):
        getattr(self, name)  # ctypes itself would take any name.
        super().__setattr__(name, value.encode() if isinstance(value, str) else value)


GpmSample = ctypes.POINTER(type("struct_c_nvmlGpmSample_t", (ctypes.Structure,), {}))


def _field_type(text):
    if text == "sample":
        return GpmSample
    name, _, length = (text or "uint").partition("*")
    element = structure(name) if name in STRUCTURES else getattr(ctypes, f"c_{name}")
    return element * int(length) if length else element


@functools.cache
def structure(name):
    fields, version = [], None
    for field in STRUCTURES[name].split():
        if field.startswith("version="):
            field, version = "version", CONSTANTS[field.removeprefix("version=")]
        field_name, _, kind = field.partition(":")
        fields.append((field_name, _field_type(kind)))
    base = ctypes.Union if name in UNIONS else ctypes.Structure
    return type(name, (_Strict, base), {"_fields_": fields, "_version": version})


def fill(target, values):
    """Set those of the values for which the structure has a field, so that one answer serves all its versions."""
    for name, value in values.items():
        if name == "version" or not hasattr(target, name):
            continue
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for element, fields in zip(getattr(target, name), value):
                fill(element, fields)
        else:
            setattr(target, name, tuple(value) if isinstance(value, list) else value)
    return target
