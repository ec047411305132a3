"""Times training steps in PyTorch, on the device that the model is on.

Batches hold as many real tokens as torna's, sorted by length so that little is padding. Every batch
is run once before the clock starts, which leaves out compiling and the choice of kernels.
"""

import time

import torch
from torch import Tensor
from transformer import PAD, Transformer, batch, mean_loss

from ..harness import has_bf16

Pair = tuple[list[int], list[int]]
Batch = tuple[Tensor, Tensor, Tensor]


def batches(pairs: list[Pair], max_tokens: int, steps: int) -> list[Batch]:
    groups: list[list[Pair]] = [[]]
    tokens = 0
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]))):
        cost = max(map(len, pair)) + 1
        if tokens + cost > max_tokens:
            groups.append([])
            tokens = 0
        groups[-1].append(pair)
        tokens += cost
    # Evenly spaced batches have the corpus's mix of lengths.
    chosen = [groups[int((n + 0.5) * len(groups) / steps)] for n in range(steps)]
    return [batch([pair[0] for pair in group], [pair[1] for pair in group]) for group in chosen]


def tokens_per_second(model: Transformer, work: list[Batch], mode: str) -> float:
    """`mode` is fp32, bf16 or compiled; the last two are in bf16 if the device has it."""
    device = model.embedding.weight.device
    autocast = mode != "fp32" and (device.type != "cpu" or has_bf16())
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.98), fused=True)
    loss_of, smoothing = mean_loss, 0.1 if model.encoder else 0.0
    if mode == "compiled":
        # Layers are compiled one at a time, since they can then share their kernels.
        for layer in [*model.encoder, *model.decoder]:
            layer.compile(dynamic=True)
        loss_of = torch.compile(mean_loss, dynamic=True)

    for _ in ("warm-up", "timed"):
        start = time.perf_counter()
        for tensors in work:
            source, shifted, expected = (side.to(device, non_blocking=True) for side in tensors)
            with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
                loss = loss_of(model(source, shifted), expected, smoothing)
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        # Reading a value waits for the device.
        model.embedding.weight[0, 0].item()
        seconds = time.perf_counter() - start
    return sum(int((expected != PAD).sum()) for _, _, expected in work) / seconds
