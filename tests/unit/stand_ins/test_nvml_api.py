"""The stand-in's lines against the real nvidia-ml-py, which imports without a driver."""

import ctypes
import inspect
import json
import re

import pynvml

from tests.support.fakes._nvml_api import CONSTANTS, FUNCTIONS, STRUCTURES

# The real package calls a GPU's handle by several names.
KINDS = {r"(handle|device)\d?": "handle", "uuid|pciBusId|serial": "text", "fieldIds": "fields"}
KINDS |= {"gpmSample": "sample", "metricsGet": "c_nvmlGpmMetricsGet_t"}


def layout(structure):
    """Runs in a node's Python too, so it uses nothing from this file."""
    fields = [
        [name, kind.__name__, getattr(structure, name).offset, getattr(structure, name).size]
        for name, kind in structure._fields_
    ]
    return {"fields": fields, "version": structure().version if fields[0][0] == "version" else None}


def fits(kind, parameter):
    real = next((real for names, real in KINDS.items() if re.fullmatch(names, parameter.name)), None)
    return kind == real if real else kind == "int" or any(f"&{name}".startswith(kind) for name in STRUCTURES)


def test_functions_take_what_the_real_ones_take():
    for name, line in FUNCTIONS.items():
        kinds, signature = line.partition("->")[0].split(), inspect.signature(getattr(pynvml, name))
        signature.bind(*kinds)
        assert all(map(fits, kinds, signature.parameters.values())), name


def test_results_are_structures_that_exist():
    results = {line.partition("->")[2].strip() for line in FUNCTIONS.values()}
    assert results <= {"", "tuple", *STRUCTURES}


def test_constants_have_the_real_values():
    assert {name: getattr(pynvml, name) for name in CONSTANTS} == CONSTANTS
    assert pynvml.byref is ctypes.byref


def test_structures_have_the_real_layout_and_version(node, on_node):
    code = f"import json, pynvml; print(json.dumps({{n: layout(getattr(pynvml, n)) for n in {list(STRUCTURES)}}}))"
    built = json.loads(on_node(node, inspect.getsource(layout), code))
    assert built == {name: layout(getattr(pynvml, name)) for name in STRUCTURES}
