"""torna's Transformer in plain PyTorch, on padded batches. It loads a torna model directory."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

PAD, EOS = 1, 2
MAX_POSITIONS = 1024


@dataclass
class Config:
    vocab_size: int
    dim: int
    heads: int
    ffn: int
    encoder_layers: int
    decoder_layers: int
    norm: str
    positions: str

    @classmethod
    def load(cls, directory: Path) -> "Config":
        stored = json.loads((directory / "config.json").read_text())
        return cls(**{field.name: stored[field.name] for field in fields(cls)})


def angles(count: int, span: int, first: int) -> Tensor:
    """[positions, count]: each position times the frequencies 10000^(-i / span)."""
    positions = torch.arange(first, first + MAX_POSITIONS, dtype=torch.float64)
    return torch.outer(positions, 10000.0 ** (-torch.arange(count, dtype=torch.float64) / span))


class Sublayer(nn.Module):
    def __init__(self, config: Config, inner: int, dropout: float) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.norm = nn.LayerNorm(config.dim)
        self.output = nn.Linear(inner, config.dim)
        self.dropout = nn.Dropout(dropout)

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: Tensor, inner: Tensor) -> Tensor:
        x = x + self.dropout(self.output(inner))
        return x if self.pre_norm else self.norm(x)


class FeedForward(Sublayer):
    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__(config, config.ffn, dropout)
        self.input = nn.Linear(config.dim, config.ffn)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(x, self.input(self.enter(x)).relu())


class Attention(Sublayer):
    rotations: Tensor

    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__(config, config.dim, dropout)
        self.heads = config.heads
        self.rotary = config.positions != "sinusoidal"
        self.aligned = config.positions == "aligned"
        self.query = nn.Linear(config.dim, config.dim)
        self.key_value = nn.Linear(config.dim, 2 * config.dim)
        half = config.dim // config.heads // 2
        rotations = angles(half, half, 0)
        self.register_buffer(
            "rotations", torch.stack([rotations.cos(), rotations.sin()]).float(), False
        )

    def split(self, x: Tensor) -> Tensor:
        """[batch, length, dim] -> [batch, heads, length, size]"""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def rotate(self, x: Tensor, start: int = 0) -> Tensor:
        if not self.rotary:
            return x
        cos, sin = self.rotations[:, start : start + x.size(2)].to(x.dtype)
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)

    def forward(
        self, x: Tensor, other: Tensor | None, seen: Tensor | None, causal: bool = False
    ) -> Tensor:
        """Self-attention if `other` is None. `seen` marks the keys that are not padding."""
        inner = self.enter(x)
        queries = self.split(self.query(inner))
        memory = self.key_value(inner if other is None else other)
        keys, values = map(self.split, memory.chunk(2, -1))
        if other is None or self.aligned:
            queries, keys = self.rotate(queries), self.rotate(keys)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, seen, is_causal=causal
        )
        return self.leave(x, mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config: Config, dropout: float, has_cross: bool) -> None:
        super().__init__()
        self.attention = Attention(config, dropout)
        self.cross_attention = Attention(config, dropout) if has_cross else None
        self.feed_forward = FeedForward(config, dropout)

    def forward(
        self, x: Tensor, memory: Tensor | None, seen: Tensor | None, causal: bool
    ) -> Tensor:
        x = self.attention(x, None, None if causal else seen, causal)
        if self.cross_attention is not None:
            x = self.cross_attention(x, memory, seen)
        return self.feed_forward(x)


class Transformer(nn.Module):
    """An encoder-decoder, or a language model if it has no encoder layers."""

    sinusoids: Tensor

    def __init__(self, config: Config, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        has_encoder, pre_norm = config.encoder_layers > 0, config.norm == "pre"
        self.embedding = nn.Embedding(config.vocab_size, config.dim)
        nn.init.normal_(self.embedding.weight, std=config.dim**-0.5)
        self.dropout = nn.Dropout(dropout)
        self.encoder = nn.ModuleList(
            Layer(config, dropout, False) for _ in range(config.encoder_layers)
        )
        self.decoder = nn.ModuleList(
            Layer(config, dropout, has_encoder) for _ in range(config.decoder_layers)
        )
        self.encoder_norm = nn.LayerNorm(config.dim) if pre_norm and has_encoder else nn.Identity()
        self.decoder_norm = nn.LayerNorm(config.dim) if pre_norm else nn.Identity()
        waves = angles(config.dim // 2, config.dim // 2 - 1, 2)
        self.register_buffer("sinusoids", torch.cat([waves.sin(), waves.cos()], 1).float(), False)

    @classmethod
    def load(cls, directory: Path) -> "Transformer":
        # Imported here, since the GPU check has nothing but PyTorch.
        from safetensors.torch import load_file

        model = cls(Config.load(directory))
        model.load_state_dict(load_file(directory / "model.safetensors"))
        return model

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        x = self.embedding(tokens) * math.sqrt(self.config.dim)
        if self.config.positions == "sinusoidal":
            x = x + self.sinusoids[start : start + tokens.size(1)]
        return self.dropout(x)

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        x, seen = self.embed(source), (source != PAD)[:, None, None, :]
        for layer in self.encoder:
            x = layer(x, None, seen, False)
        return self.encoder_norm(x), seen

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(self.decoder_norm(x), self.embedding.weight)

    def forward(self, source: Tensor, shifted: Tensor) -> Tensor:
        """`source` ends in EOS and `shifted` starts with it; both are padded on the right."""
        memory, seen = self.encode(source) if self.encoder else (None, None)
        x = self.embed(shifted)
        for layer in self.decoder:
            x = layer(x, memory, seen, True)
        return self.logits(x)


def padded(sentences: list[list[int]]) -> Tensor:
    longest = max(map(len, sentences))
    return torch.tensor([tokens + [PAD] * (longest - len(tokens)) for tokens in sentences])


def batch(sources: list[list[int]], targets: list[list[int]]) -> tuple[Tensor, Tensor, Tensor]:
    """The encoder's input, the decoder's input, and the tokens to predict."""
    return (
        padded([[*source, EOS] for source in sources]),
        padded([[EOS, *target] for target in targets]),
        padded([[*target, EOS] for target in targets]),
    )


def mean_loss(logits: Tensor, expected: Tensor, smoothing: float) -> Tensor:
    """torna spreads `smoothing` over the other tokens, and PyTorch over all of them."""
    tokens = logits.size(-1)
    return functional.cross_entropy(
        logits.flatten(0, 1),
        expected.flatten(),
        ignore_index=PAD,
        label_smoothing=smoothing * tokens / (tokens - 1),
    )
