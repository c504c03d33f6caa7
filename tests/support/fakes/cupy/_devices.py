"""The GPUs as CUDA sees them: which are visible, which is current, and each one's own faults, streams and time."""

import collections
import functools
import math
import os
import threading
import time

import _world

NO_DRIVER, NO_DEVICE, INVALID_DEVICE = 35, 100, 101

_thread = threading.local()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"stand-in error {status}")
        self.status = status


class Stream:
    """Time is simulated: the work queued so far ends at `clock_s`, and the host has waited until `awaited_s`."""

    def __init__(self, device, handle=0):
        self.device, self.handle = device, handle
        self.clock_s = self.awaited_s = 0.0


class _Pending(threading.local):
    """What one thread has queued on a GPU, and not yet waited for."""

    copy = None
    paced_s = 0.0


class Device:
    def __init__(self, gpu):
        self.gpu, self.spec = gpu, gpu.spec
        self.started = self.has_context = self.is_hot = self.is_in_a_step = False
        self.passes = collections.Counter()  # of the replay, by the step's seed
        self.rounds = collections.Counter()  # of the vote, by unit
        self.default_stream = Stream(self)
        self.streams = [self.default_stream]
        self.used_bytes = self.migrated_bytes = 0
        self.copy_counts = {"h2d": 0, "d2h": 0, "d2d": 0}
        self.pending = _Pending()
        self.peers, self.times_enabled = set(), collections.Counter()
        self._calls = {}

    @property
    def architecture(self):
        major, minor = self.spec["nvml"]["nvmlDeviceGetCudaComputeCapability"].get("value") or (9, 0)
        return 10 * major + minor

    def enter(self, call):
        """Count a call, and act out the fault that is planted on it.

        A fault is a CUDA error code, or a name that _world.misbehave knows. {"after": n, "then": fault} spares n calls.
        """
        fault = self.spec["cuda_faults"].get(call)
        self._calls[call] = self._calls.get(call, 0) + 1
        if isinstance(fault, dict):
            fault = fault["then"] if self._calls[call] > fault["after"] else None
        if isinstance(fault, int):
            raise CUDARuntimeError(fault)
        _world.misbehave(fault)

    def spend(self, seconds, stream=None, paced=False):
        """Add simulated time to a stream. Paced work also takes real time, so that a timed load does not spin."""
        self.gpu.load()
        (stream or self.default_stream).clock_s += seconds
        if paced:
            self.pending.paced_s += seconds

    def finish_copy(self):
        copy, self.pending.copy = self.pending.copy, None
        if copy:
            copy.run()

    def wait(self, stream, until_s):
        if until_s == math.inf:
            _world.misbehave("hang")
        self.finish_copy()
        self.is_in_a_step = False
        stream.awaited_s = max(stream.awaited_s, until_s)
        paced_s, self.pending.paced_s = self.pending.paced_s, 0.0
        if paced_s:
            time.sleep(paced_s * 2)

    def wait_for_all(self):
        for stream in self.streams:
            self.wait(stream, stream.clock_s)


@functools.cache
def visible():
    """Return the GPUs in CUDA_VISIBLE_DEVICES, up to its first bad entry. Like CUDA, read that variable only once."""
    if not _world.finds_driver("libcuda.so.1"):
        raise CUDARuntimeError(NO_DRIVER)
    # Unless told otherwise CUDA need not count as NVML does, so here it never does.
    gpus = _world.GPUS if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else _world.GPUS[::-1]
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = list(gpus) if mask is None else []
    entries = mask.split(",") if mask else []
    for entry in entries:
        by_uuid = [gpu for gpu in gpus if entry.startswith("GPU-") and gpu.spec["uuid"].startswith(entry)]
        by_uuid += [instance for instance in _world.INSTANCES if instance.spec["uuid"] == entry]
        named = gpus[int(entry) : int(entry) + 1] if entry.isdigit() else by_uuid
        if len(named) != 1:
            break
        if named[0] in chosen:
            raise CUDARuntimeError(INVALID_DEVICE)
        chosen += named
    if any(gpu.spec["instances"] for gpu in chosen) and mask:
        raise _world.Misuse("A GPU under MIG cannot be loaded as a whole")
    if sum(bool(gpu.parent) for gpu in chosen) > 1:
        raise _world.Misuse("A process can use only one MIG instance")
    if not chosen:
        raise CUDARuntimeError(NO_DEVICE)
    return [Device(gpu) for gpu in chosen]


def by_ordinal(ordinal):
    if not 0 <= ordinal < len(visible()):
        raise CUDARuntimeError(INVALID_DEVICE)
    device = visible()[ordinal]
    if not device.started:
        device.enter("init")
        device.started = True
    return device


def current_ordinal():
    """Return the current GPU's ordinal. As in CUDA, each thread has its own current GPU, at first 0."""
    return getattr(_thread, "ordinal", 0)


def select(ordinal):
    device = by_ordinal(ordinal)
    device.enter("setDevice")
    device.has_context, _thread.ordinal = True, ordinal


def enter(call):
    """Begin a call on the current GPU."""
    device = by_ordinal(current_ordinal())
    device.has_context = True
    device.enter(call)
    return device
