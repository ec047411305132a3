"""Decoding in PyTorch with cached keys and values."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformer import Attention, Layer, Transformer


def keys_and_values(attention: Attention, x: Tensor) -> Tensor:
    """[2, rows, heads, length, size]"""
    return torch.stack([attention.split(half) for half in attention.key_value(x).chunk(2, -1)])


class Stepper:
    """A decoder that reads one more token of each row at a time."""

    def __init__(self, model: Transformer, source: Tensor) -> None:
        self.model = model
        self.layers = [layer for layer in model.decoder if isinstance(layer, Layer)]
        self.past: dict[int, Tensor] = {}
        self.memory: list[Tensor] = []
        if model.encoder:
            encoded, self.seen = model.encode(source)
            crossing = (layer.cross_attention for layer in self.layers)
            self.memory = [keys_and_values(cross, encoded) for cross in crossing if cross]

    def step(self, tokens: Tensor, parents: Tensor, sentences: Tensor, position: int) -> Tensor:
        x = self.model.embed(tokens[:, None], position)
        for index, layer in enumerate(self.layers):
            own = layer.attention
            inner = own.enter(x)
            cached = keys_and_values(own, inner)
            cached[0] = own.rotate(cached[0], position)
            if position > 0:
                cached = torch.cat([self.past[index][:, parents], cached], 3)
            self.past[index] = cached
            x = attend(own, x, own.rotate(own.split(own.query(inner)), position), cached, None)
            if cross := layer.cross_attention:
                queries = cross.split(cross.query(cross.enter(x)))
                x = attend(
                    cross, x, queries, self.memory[index][:, sentences], self.seen[sentences]
                )
            x = layer.feed_forward(x)
        return self.model.logits(x[:, 0]).float().log_softmax(-1)


def attend(
    attention: Attention, x: Tensor, queries: Tensor, memory: Tensor, seen: Tensor | None
) -> Tensor:
    mixed = scaled_dot_product_attention(queries, memory[0], memory[1], seen)
    return attention.leave(x, mixed.transpose(1, 2).flatten(2))
