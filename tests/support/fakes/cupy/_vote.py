"""The vote's kernel on a stand-in GPU. tests/gpu compares the real kernel with the host's reference.

A signature is a hash of the launch's inputs. For a launch that the host checks, it comes from the product's reference.
"""

import functools
import hashlib
import importlib
import struct
import sys

from _world import Misuse

_NO_SM, _THREADS, _SITES, _REGIMES = 2**32 - 1, 1024, 13, 128


def _product(name):
    """Import one of the product's modules, under the alias by which this worker knows the package."""
    package = next(key for key in list(sys.modules) if key.endswith("._vote.launcher")).removesuffix("._vote.launcher")
    return importlib.import_module(package + name)


@functools.cache
def _unit(source, architecture):
    target = _product("._hardware.compute").CompileTarget
    for native in (True, False):
        for name, unit in _product("._vote.units").units_of(target(architecture, native)).items():
            if unit.source == source:
                return name, unit
    raise Misuse("The source is no unit's")


def _exact(launch, unit, masks, seed, steps, shared_words):
    words = iter(struct.unpack(f"<{6 * steps}Q", launch.read(masks, 48 * steps)))
    regimes = list(zip(*[zip(words, words)] * 3))
    return _product("._vote.reference").signature(unit.reference, regimes, seed, shared_words)


def run(launch, masks, columns, seed, first_regime, steps, counted, shared_words, *more):
    slices, slice_count, slice_words, fault_sm, _thread, _step, sites, *_ = more
    spec, blocks = launch.spec, launch.threads // _THREADS
    name, unit = _unit(launch.source, launch.architecture)
    most_shared = spec["attributes"]["MaxSharedMemoryPerBlockOptin"]
    fits_once = 4096 < launch.shared_bytes <= 7168 if name == "l1_cache" else launch.shared_bytes == most_shared
    if not fits_once or 4 * shared_words != most_shared:
        raise Misuse("Two blocks would fit on one SM")
    if slice_count < blocks or name.endswith("_cache") != bool(slice_words):
        raise Misuse("Two blocks would share a slice, or a cache has none")
    launch.address(slices, 4 * slice_count * slice_words)
    if any(launch.read(columns, 8 * blocks)) or sites >> _SITES:
        raise Misuse("The signatures do not start at zero, or the fault is at no site")
    launch.address(masks, 48 * _REGIMES)
    if counted == _THREADS:
        inputs = repr((name, seed, first_regime, steps, name in spec["odd_units"] and spec["address"]))
        signature = int.from_bytes(hashlib.sha256(inputs.encode()).digest()[:8], "little")
    else:
        signature = _exact(launch, unit, masks, seed, steps, shared_words)
    signature ^= name in spec["wrong_units"]
    # Blocks do not land in the SMs' order, and another SM runs twice for each SM that is out of reach.
    present = [sm for sm in range(spec["attributes"]["MultiProcessorCount"]) if sm not in spec["unreached_sms"]]
    sms = [present[-block % len(present)] for block in range(blocks)]
    is_a_round = counted == _THREADS and steps == unit.steps and fault_sm == _NO_SM
    if is_a_round:
        launch.device.rounds[name] += 1
    wrong = {
        fault["sm"]
        for fault in spec["wrong_sms"]
        if name in fault["units"] and is_a_round and launch.device.rounds[name] % fault.get("every", 1) == 0
        if launch.device.is_hot or not fault.get("when_hot")
    }
    l2_errors = [spec["l2_errors"].get(str(sm), 0) if is_a_round and name == "l2_cache" else 0 for sm in sms]
    if name == "l2_cache" and fault_sm in sms and not spec["blind"]:
        l2_errors[sms.index(fault_sm)] += 1
    elif not spec["blind"]:
        wrong.add(fault_sm)
    signatures = [signature ^ (sm + 1) << 1 if sm in wrong else signature for sm in sms]
    nanoseconds = [int(160_000 * spec["slow_sms"].get(str(sm), 1)) + sm for sm in sms]
    site_counts = [_SITES for _ in sms]
    launch.write(columns, struct.pack(f"<{5 * blocks}Q", *signatures, *sms, *nanoseconds, *site_counts, *l2_errors))
    launch.device.spend(160e-6)
