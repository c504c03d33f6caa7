"""The replay's list of operations, run in float64. tests/gpu/test_replay.py compares the real kernels with that."""

import numpy as np
import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay import summary
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.model import (
    LAYERS,
    SHAPES,
    model_digest,
    training_step,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.rules import place_in_words
from tests.support import replay_reference as reference
from tests.support.replay_reference import TINY, inverse_rms, sigmoid, softmax

ALL_PRECISIONS = [("fp16",), ("bf16",), ("bf16", "fp8")]


def attention(x, qkv, output):
    by_head = (x @ qkv[0].T).reshape(TINY.sequences, TINY.length, 3, TINY.heads, TINY.head_size)
    queries, keys, values = by_head.transpose(2, 0, 3, 1, 4)
    scores = queries @ keys.swapaxes(2, 3) / TINY.head_size**0.5
    attended = softmax(np.where(np.tri(TINY.length), scores, -np.inf)) @ values
    return attended.swapaxes(1, 2).reshape(x.shape) @ output[0].T


def experts(x, router, up, down):
    logits = x @ router[0].T
    chosen = reference.top_two(logits)
    assert chosen.sum(0).min() < TINY.capacity < chosen.sum(0).max(), "one expert has empty slots, and one too few"
    gates = softmax(np.where(chosen, logits, -np.inf)) * (chosen.cumsum(0) <= TINY.capacity)
    a, b = np.split(x @ up.swapaxes(1, 2), 2, -1)
    return (gates.T[..., None] * ((a * sigmoid(a) * b) @ down.swapaxes(1, 2))).sum(0)


def loss(parameters, labels):
    """The model, written without its list of operations, and with no backward pass."""
    x = parameters[None, "tokens"][0]
    for layer in range(1, LAYERS + 1):
        x = x + attention(x * inverse_rms(x), *(parameters[layer, f"{name}_projection"] for name in ("qkv", "output")))
        x = x + experts(
            x * inverse_rms(x), *(parameters[layer, name] for name in ("router", "expert_up", "expert_down"))
        )
    return -np.log(softmax(x * inverse_rms(x) @ parameters[None, "logits"][0].T)[np.arange(len(x)), labels]).sum()


@pytest.mark.parametrize("precisions", ALL_PRECISIONS[1:])
def test_the_backward_pass_gives_the_gradients_of_the_loss(precisions):
    graph, rng = training_step(TINY, precisions), np.random.default_rng(1)
    memory, parameters, gradients = reference.Memory(graph), {}, {}
    for operation in graph.operations:
        output, kernel = memory.view(operation.output), getattr(operation.work, "kernel", None)
        if kernel == "seeded_tokens":
            output[:] = parameters[None, "tokens"] = rng.normal(size=output.shape)
        elif kernel == "seeded_checkpoint":
            weights = rng.normal(size=operation.output.thirds()[0].shape) / output.shape[2] ** 0.5
            output[:] = np.concatenate([weights, weights, weights**2])
            parameters[operation.layer, operation.name.removesuffix("_checkpoint")] = weights
        else:
            output[:] = reference.compute(operation, 7, memory.view)
        gradients[operation.layer, operation.name.removesuffix("_weight_gradient")] = output
    gradients[None, "tokens"] = output

    labels, step = reference.labels(7, TINY.tokens, TINY.vocabulary), 1e-7
    assert len(parameters) == 2 + 5 * LAYERS
    for key, value in parameters.items():
        direction = rng.normal(size=value.shape)
        above, below = (loss(parameters | {key: value + side * direction}, labels) for side in (step, -step))
        assert (above - below) / (2 * step) == pytest.approx((gradients[key] * direction).sum(), rel=1e-5), key


def test_each_operation_has_a_name_of_its_own_and_each_model_a_digest():
    graphs = [training_step(shape, precisions) for shape in SHAPES.values() for precisions in ALL_PRECISIONS]
    for graph in graphs:
        assert len({(each.layer, each.name) for each in graph.operations}) == len(graph.operations)
    assert len(set(map(model_digest, graphs))) == len(graphs)


@pytest.mark.parametrize(
    ("steps", "wrong", "place"),
    [
        (40, {12: 3}, "at step 12, operation 3, in 1 of 40 steps"),
        (40, {12: 3, 30: 1}, "at step 12, in 2 of 40 steps, at the earliest in operation 1"),
        (1001, {1000: 0}, "in steps 993 to 1,001, operation 0, in up to 9 of 1,001 steps"),
    ],
)
def test_a_summary_stays_small_and_places_a_difference(steps, wrong, place):
    sound, faulty = summary.Summary(steps, 5), summary.Summary(steps, 5)
    for step in range(1, steps + 1):
        sound.add(step, [b"sound"] * 5)
        faulty.add(step, [b"wrong" if index >= wrong.get(step, 5) else b"sound" for index in range(5)])
    blocks = summary.differing_steps(sound.step_digests, faulty.step_digests, steps)
    index = summary.first_differing_operation(sound.operation_digests, faulty.operation_digests)
    assert place_in_words(blocks, steps, f"operation {index}") == place
    assert len(sound.step_digests) <= 512
