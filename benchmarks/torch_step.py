"""The replay's training step in PyTorch's eager mode, with deterministic algorithms, to compare its time with ours.

It uses the fused attention, normalisation and optimiser that PyTorch has. It needs a GPU with FP8.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.kernels import EXPERTS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.model import FP8_WEIGHT_SCALE, LAYERS, Shape

Tensor = Any
_GPU = "cuda"


class _Fp8Projection(torch.autograd.Function):
    """Forward in FP8 and backward in BF16, as the replay does."""

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, one: Tensor, inverse_scale: Tensor) -> Tensor:
        context.save_for_backward(x, weights)
        x8, weights8 = x.to(torch.float8_e4m3fn), (weights * FP8_WEIGHT_SCALE).to(torch.float8_e4m3fn)
        return torch._scaled_mm(x8, weights8.T, one, inverse_scale, out_dtype=torch.bfloat16)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, weights = context.saved_tensors
        return dy @ weights, dy.T @ x, None, None


def _norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-6)


def _attention(shape: Shape, x: Tensor, qkv: Tensor, output: Tensor, scales: Tensor) -> Tensor:
    projected = _Fp8Projection.apply(_norm(x), qkv, *scales)
    by_head = projected.view(shape.sequences, shape.length, 3, shape.heads, shape.head_size).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(*by_head, is_causal=True)
    return x + _Fp8Projection.apply(attended.transpose(1, 2).reshape(x.shape), output, *scales)


def _experts(shape: Shape, x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    normed, slot_count = _norm(x), EXPERTS * shape.capacity
    logits, chosen = (normed @ router.T).topk(2)
    counts = (chosen[None] == torch.arange(EXPERTS, device=_GPU)[:, None, None]).any(2).cumsum(1).T.gather(1, chosen)
    is_taken = counts <= shape.capacity
    slots = torch.where(is_taken, chosen * shape.capacity + counts - 1, slot_count).flatten()
    # An empty slot gets the first token. Nothing reads its result.
    tokens = torch.zeros(slot_count + 1, dtype=torch.long, device=_GPU).index_put(
        (slots,), torch.arange(2 * shape.tokens, device=_GPU) // 2
    )
    gathered = functional.embedding(tokens[:-1], normed).view(EXPERTS, shape.capacity, -1)
    a, b = (gathered @ up.mT).chunk(2, -1)
    y = ((functional.silu(a) * b) @ down.mT).flatten(0, 1)
    by_token = functional.embedding(slots.clamp(max=slot_count - 1), y).view(shape.tokens, 2, -1)
    return x + (by_token * (logits.softmax(-1) * is_taken)[..., None]).sum(1)


def prepare_step(shape: Shape) -> Callable[[], None]:
    """Return a function that queues one step. Unlike ours, it does not make its tokens and checkpoint anew."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    hidden, size = shape.hidden_size, shape.expert_size
    layer = [
        (3 * hidden, hidden),
        (hidden, hidden),
        (EXPERTS, hidden),
        (EXPERTS, 2 * size, hidden),
        (EXPERTS, hidden, size),
    ]
    masters = [
        (torch.randn(each, device=_GPU) / each[-1] ** 0.5).requires_grad_()
        for each in [*layer * LAYERS, (shape.vocabulary, hidden)]
    ]
    optimizer = torch.optim.AdamW(masters, lr=1e-6, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    tokens = torch.randn(shape.tokens, hidden, dtype=torch.bfloat16, requires_grad=True, device=_GPU)
    labels = torch.randint(shape.vocabulary, (shape.tokens,), device=_GPU)
    scales = torch.tensor(1.0, device=_GPU), torch.tensor(1 / FP8_WEIGHT_SCALE, device=_GPU)

    def step() -> None:
        *weights, logits = (master.bfloat16() for master in masters)
        x = tokens
        for start in range(0, len(weights), len(layer)):
            qkv, output, router, up, down = weights[start : start + len(layer)]
            x = _experts(shape, _attention(shape, x, qkv, output, scales), router, up, down)
        optimizer.zero_grad()
        functional.cross_entropy(_norm(x) @ logits.T, labels, reduction="sum").backward()
        optimizer.step()

    return step
