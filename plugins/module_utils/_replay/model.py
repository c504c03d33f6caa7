"""The training step: a transformer with a mixture of experts, written out as a list of named operations.

A step depends on its seed alone. The seed gives the tokens and a checkpoint, and then come the forward pass, the
backward pass and Adam. So a wrong result in one step does not spoil the next.

Each part of the model adds its forward operations, and returns its output and a function that adds its backward ones.
That function takes the gradient of the part's output, and returns the gradient of its input.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import NamedTuple

from .graph import Graph, Tensor
from .kernels import EXPERTS, SOURCE, VECTOR_SIZE

LAYERS = 2
FP8_WEIGHT_SCALE = 64  # Weights are too small for FP8's range, so they are scaled up, and their product down.
Backward = Callable[[Tensor], Tensor]


class Shape(NamedTuple):
    sequences: int
    length: int  # the tokens in a sequence; a multiple of 32
    heads: int
    head_size: int
    expert_size: int
    capacity: int  # the most tokens that one expert takes
    vocabulary: int

    @property
    def tokens(self) -> int:
        return self.sequences * self.length

    @property
    def hidden_size(self) -> int:
        return self.heads * self.head_size


SHAPES = {
    "full": Shape(sequences=4, length=1024, heads=16, head_size=128, expert_size=1024, capacity=1280, vocabulary=8192),
    "small": Shape(sequences=2, length=512, heads=8, head_size=64, expert_size=512, capacity=320, vocabulary=2048),
}


def precisions_of(architecture: int) -> tuple[str, ...]:
    """Return the 16-bit precision of this compute capability, and then FP8 if it has that. kernels.py agrees."""
    if architecture >= 89:
        return "bf16", "fp8"
    return ("bf16",) if architecture >= 80 else ("fp16",)


def _linear(graph: Graph, name: str, x: Tensor, outputs: int, in_fp8: bool = False) -> tuple[Tensor, Backward]:
    """Multiply by a weight matrix; if x is a batch, by one for each expert. The backward pass also runs Adam."""
    checkpoint = graph.tensor(3 * x.batch, outputs, x.columns, "fp32")
    master = checkpoint.thirds()[0]
    graph.elementwise(f"{name}_checkpoint", "seeded_checkpoint", checkpoint, [], master.size // 4, x.columns)
    weights = graph.elementwise(f"{name}_weights", "to_half", graph.like(master), [master], master.vectors)
    if in_fp8:
        x8, weights8 = graph.like(x, "fp8"), graph.like(weights, "fp8")
        graph.elementwise(f"{name}_input_cast", "to_fp8", x8, [x], x.vectors, 1)
        graph.elementwise(f"{name}_weights_cast", "to_fp8", weights8, [weights], weights.vectors, FP8_WEIGHT_SCALE)
        y = graph.product(name, x8, weights8.T, scale=1 / FP8_WEIGHT_SCALE)
    else:
        y = graph.product(name, x, weights.T)

    def backward(dy: Tensor) -> Tensor:
        d_weights = graph.product(f"{name}_weight_gradient", dy.T, x)
        graph.elementwise(f"{name}_adam_update", "adam", checkpoint, [d_weights], master.size // 4)
        return graph.product(f"{name}_input_gradient", dy, weights)

    return y, backward


def _same_shape_rows(graph: Graph, name: str, kernel: str, *inputs: Tensor) -> Tensor:
    first = inputs[0]
    return graph.by_row(name, kernel, graph.like(first), list(inputs), first.batch * first.rows, first.width)


def _add(graph: Graph, name: str, a: Tensor, b: Tensor) -> Tensor:
    return graph.elementwise(name, "add", graph.like(a), [a, b], a.vectors)


def _norm(graph: Graph, name: str, x: Tensor) -> tuple[Tensor, Backward]:
    def backward(dy: Tensor) -> Tensor:
        return _same_shape_rows(graph, f"{name}_gradient", "rms_norm_gradient", x, dy)

    return _same_shape_rows(graph, name, "rms_norm", x), backward


def _attention(graph: Graph, shape: Shape, x: Tensor, in_fp8: bool) -> tuple[Tensor, Backward]:
    """Return x plus its causal self-attention."""
    scale, head_width = shape.head_size**-0.5, shape.head_size // VECTOR_SIZE

    def split_heads(name: str, by_token: Tensor) -> Tensor:
        heads = by_token.columns // shape.head_size
        by_head = graph.tensor(heads * shape.sequences, shape.length, shape.head_size)
        return graph.elementwise(name, "swap_axes", by_head, [by_token], shape.tokens, heads, head_width)

    def merge_heads(name: str, by_head: Tensor) -> Tensor:
        heads = by_head.batch // shape.sequences
        by_token = graph.tensor(1, shape.tokens, heads * shape.head_size)
        return graph.elementwise(name, "swap_axes", by_token, [by_head], heads, shape.tokens, head_width)

    normed, norm_backward = _norm(graph, "attention_norm", x)
    projected, qkv_backward = _linear(graph, "qkv_projection", normed, 3 * shape.hidden_size, in_fp8)
    qkv = split_heads("head_split", projected)
    queries, keys, values = qkv.thirds()
    scores = graph.product("attention_scores", queries, keys.T, scale)
    weights = _same_shape_rows(graph, "attention_softmax", "causal_softmax", scores)
    attended = merge_heads("head_merge", graph.product("attention_values", weights, values))
    y, output_backward = _linear(graph, "output_projection", attended, shape.hidden_size, in_fp8)

    def backward(dz: Tensor) -> Tensor:
        d_attended = split_heads("head_merge_gradient", output_backward(dz))
        d_qkv = graph.like(qkv)
        d_queries, d_keys, d_values = d_qkv.thirds()
        graph.product("value_gradient", weights.T, d_attended, output=d_values)
        d_weights = graph.product("attention_softmax_gradient", d_attended, values.T)
        d_scores = _same_shape_rows(graph, "attention_scores_gradient", "softmax_gradient", weights, d_weights)
        graph.product("query_gradient", d_scores, keys, scale, output=d_queries)
        graph.product("key_gradient", d_scores.T, queries, scale, output=d_keys)
        d_normed = qkv_backward(merge_heads("head_split_gradient", d_qkv))
        return _add(graph, "attention_residual_gradient", dz, norm_backward(d_normed))

    return _add(graph, "attention_residual", x, y), backward


def _experts(graph: Graph, shape: Shape, x: Tensor) -> tuple[Tensor, Backward]:
    """Return x plus the gated outputs of the two experts that each token chooses."""
    normed, norm_backward = _norm(graph, "expert_norm", x)
    logits, router_backward = _linear(graph, "router", normed, EXPERTS)
    gates = graph.elementwise("router_gates", "top_two_gates", graph.like(logits), [logits], shape.tokens)
    counts = graph.tensor(1, EXPERTS, shape.tokens, "int64")
    graph.by_row("router_counts", "count_tokens", counts, [gates], shape.tokens)
    routes, sizes = [gates, counts], (shape.tokens, shape.capacity, x.width)

    def gather(name: str, by_token: Tensor, gated: bool) -> Tensor:
        by_slot = graph.tensor(EXPERTS, shape.capacity, shape.hidden_size)
        return graph.by_row(name, "gather", by_slot, [by_token, *routes], *sizes, int(gated))

    def scatter_add(name: str, base: Tensor, by_slot: Tensor, gated: bool) -> Tensor:
        return graph.elementwise(name, "scatter_add", graph.like(base), [base, by_slot, *routes], *sizes, int(gated))

    up, up_backward = _linear(graph, "expert_up", gather("expert_gather", normed, gated=False), 2 * shape.expert_size)
    active = graph.tensor(EXPERTS, shape.capacity, shape.expert_size)
    graph.elementwise("expert_activation", "swiglu", active, [up], active.vectors, active.width)
    y, down_backward = _linear(graph, "expert_down", active, shape.hidden_size)

    def backward(dz: Tensor) -> Tensor:
        d_active, d_up = down_backward(gather("expert_scatter_gradient", dz, gated=True)), graph.like(up)
        graph.elementwise(
            "expert_activation_gradient", "swiglu_gradient", d_up, [up, d_active], active.vectors, active.width
        )
        d_gathered = up_backward(d_up)
        d_logits = graph.by_row("router_gates_gradient", "gates_gradient", graph.like(logits), [dz, y, *routes], *sizes)
        d_normed = scatter_add("expert_gather_gradient", router_backward(d_logits), d_gathered, gated=False)
        return _add(graph, "expert_residual_gradient", dz, norm_backward(d_normed))

    return scatter_add("expert_scatter", x, y, gated=True), backward


@functools.cache
def training_step(shape: Shape, precisions: tuple[str, ...]) -> Graph:
    graph = Graph(half=precisions[0])
    x = graph.tensor(1, shape.tokens, shape.hidden_size)
    graph.elementwise("tokens", "seeded_tokens", x, [], x.vectors)
    backwards = []
    for layer in range(1, LAYERS + 1):
        graph.layer = layer
        x, attention_backward = _attention(graph, shape, x, in_fp8="fp8" in precisions)
        x, experts_backward = _experts(graph, shape, x)
        backwards += [(layer, attention_backward), (layer, experts_backward)]

    graph.layer = None
    normed, norm_backward = _norm(graph, "final_norm", x)
    logits, logits_backward = _linear(graph, "logits", normed, shape.vocabulary)
    gradient = _same_shape_rows(graph, "loss_gradient", "cross_entropy_gradient", logits)
    gradient = norm_backward(logits_backward(gradient))

    for layer, backward in reversed(backwards):
        graph.layer = layer
        gradient = backward(gradient)
    return graph


@functools.cache
def model_digest(graph: Graph) -> str:
    """Return a digest that changes with any kernel, operation, shape or precision."""
    return hashlib.sha256(f"{SOURCE}{graph.operations}".encode()).hexdigest()[:12]
