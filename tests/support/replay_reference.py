"""The replay's operations in NumPy's float64, and their comparison with what a device computed."""

import numpy as np

from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.graph import Product
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.model import Shape, training_step

# No two sizes are equal, so that swapped ones show. The experts' capacity is too small, so that tokens are dropped.
TINY = Shape(sequences=3, length=32, heads=5, head_size=16, expert_size=48, capacity=24, vocabulary=272)
SEEDED = ("seeded_tokens", "seeded_checkpoint")


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def inverse_rms(x):
    return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def labels(seed, tokens, vocabulary):
    def mix(x):
        for _ in range(2):
            x = (x ^ x >> 32) * 0xD6E8FEB86659FD93 % 2**64
        return x ^ x >> 32

    return np.array([mix(seed + token) % vocabulary for token in range(tokens)])


def _through_softmax(p, dp):
    return p * (dp - (p * dp).sum(-1, keepdims=True))


def _dispatch(gates, capacity, gated):
    """Return the weight of each token in each slot, as [expert, slot, token]."""
    weights = np.zeros((gates.shape[2], capacity, gates.shape[1]))
    for expert, gate in enumerate(gates[0].T):
        tokens = np.flatnonzero(gate > 0)[:capacity]
        weights[expert, np.arange(len(tokens)), tokens] = gate[tokens] if gated else 1
    return weights


def _rms_norm_gradient(x, dy, *_):
    scale = inverse_rms(x)
    return scale * dy - scale**3 * x * (x * dy).mean(-1, keepdims=True)


def _swiglu(x, *_):
    a, b = np.split(x, 2, -1)
    return a * sigmoid(a) * b


def _swiglu_gradient(x, dy, *_):
    a, b = np.split(x, 2, -1)
    return np.concatenate([dy * b * sigmoid(a) * (1 + a * sigmoid(-a)), dy * a * sigmoid(a)], -1)


def _gates_gradient(dz, y, gates, _counts, _tokens, capacity, _width):
    return _through_softmax(
        gates, np.einsum("est,esd,td->te", _dispatch(gates, capacity, False), y, dz[0], optimize=True)
    )


def _adam(checkpoint, gradient):
    weights, first, second = np.split(checkpoint, 3)
    first, second = 0.9 * first + 0.1 * gradient, 0.95 * second + 0.05 * gradient**2
    return np.concatenate([weights - 1e-3 * (first / np.sqrt(second) + 0.1 * weights), first, second])


# Each takes the kernel's own arguments.
_KERNELS = {
    "to_half": lambda x, _vectors: x,
    "to_fp8": lambda x, _vectors, scale: x * scale,
    "add": lambda a, b, _vectors: a + b,
    "swap_axes": lambda x, outer, inner, _width: x.reshape(outer, inner, -1).swapaxes(0, 1),
    "rms_norm": lambda x, *_: x * inverse_rms(x),
    "rms_norm_gradient": _rms_norm_gradient,
    "causal_softmax": lambda x, *_: softmax(np.where(np.tri(x.shape[-1], dtype=bool), x, -np.inf)),
    "softmax_gradient": lambda p, dp, *_: _through_softmax(p, dp),
    "swiglu": _swiglu,
    "swiglu_gradient": _swiglu_gradient,
    "count_tokens": lambda gates, _tokens: np.cumsum(gates[0].T > 0, -1),
    "gather": lambda x, gates, _counts, _tokens, capacity, _width, gated: _dispatch(gates, capacity, gated) @ x,
    "scatter_add": lambda base, y, gates, _counts, _tokens, capacity, _width, gated: (
        base + (_dispatch(gates, capacity, gated).swapaxes(1, 2) @ y).sum(0)
    ),
    "gates_gradient": _gates_gradient,
}


def top_two(logits):
    return np.argsort(np.argsort(-logits, -1, kind="stable"), -1) < 2


def compute(operation, seed, read, chosen=None):
    """Return an operation's output. `read` gives a tensor's values. `chosen` can fix which experts tokens choose."""
    work, shape = operation.work, operation.output.shape
    if isinstance(work, Product):
        a, b = (read(x.T).swapaxes(1, 2) if x.is_transposed else read(x) for x in (work.a, work.b))
        return work.scale * a @ b
    inputs = [read(tensor) for tensor in work.inputs]
    if work.kernel == "adam":
        return _adam(read(operation.output), *inputs)
    if work.kernel == "cross_entropy_gradient":
        return softmax(inputs[0]) - (labels(seed, *shape[1:])[:, None] == np.arange(shape[2]))
    if work.kernel == "top_two_gates":
        return softmax(np.where(top_two(inputs[0]) if chosen is None else chosen, inputs[0], -np.inf))
    return _KERNELS[work.kernel](*inputs, *work.numbers).reshape(shape)


class Memory:
    """The step's tensors in float64. Each number is kept at the offset of its first byte, so tensors can overlap."""

    def __init__(self, graph):
        self._numbers = np.full(graph.size_bytes, np.nan)

    def view(self, tensor):
        numbers = self._numbers[tensor.offset : tensor.offset + tensor.size_bytes : tensor.size_bytes // tensor.size]
        return numbers.reshape(tensor.shape)


def _decode(data, precision):
    if precision == "bf16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if precision == "fp8":
        bits = np.frombuffer(data, np.uint8).astype(int)
        exponent, fraction = bits >> 3 & 15, (bits & 7) / 8
        return (1 - 2 * (bits >> 7)) * np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
    return np.frombuffer(data, {"fp16": np.float16, "fp32": np.float32, "int64": np.int64}[precision])


def read_from(device, launcher, tensor):
    data = device.read(launcher.address(tensor), tensor.size_bytes)
    return _decode(data, tensor.precision).astype(np.float64).reshape(tensor.shape)


def _error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def relative_errors(device, launcher, seed=1):
    """Run a step, and yield each operation with two errors.

    The first is its own: the reference starts from the device's inputs to that operation. The second has built up over
    the step: that reference takes from the device only the seeded tensors, and the choice of experts.
    """
    exact = Memory(launcher.graph)

    def on_device(tensor):
        return read_from(device, launcher, tensor)

    for index, operation in enumerate(launcher.graph.operations):
        output, kernel = operation.output, getattr(operation.work, "kernel", None)
        expected = None if kernel in SEEDED else compute(operation, seed + index, on_device)
        # Adam changes the weights only a little, so compare the changes.
        before, exact_before = (on_device(output), exact.view(output).copy()) if kernel == "adam" else (0, 0)
        launcher.queue_operation(index, seed)
        actual = on_device(output)
        exact.view(output)[:] = actual if expected is None else compute(operation, seed + index, exact.view, actual > 0)
        if expected is not None:
            parts = 3 if kernel == "adam" else 1
            own = max(map(_error, np.split(actual - before, parts), np.split(expected - before, parts)))
            yield operation, own, _error(actual - before, exact.view(output) - exact_before)


def index_of(layer, name):
    """Return an operation's index in the step of an H100, for a stand-in GPU's `wrong_operations`."""
    return [(each.layer, each.name) for each in training_step(TINY, ("bf16", "fp8")).operations].index((layer, name))
