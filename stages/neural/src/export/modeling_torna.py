"""A Transformer that torna trained, for `transformers`. It keeps no key-value cache."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput


class TornaConfig(PretrainedConfig):
    """Has vocab_size, dim, heads, ffn, encoder_layers, decoder_layers, norm and positions."""

    model_type = "torna"
    attribute_map = {"hidden_size": "dim", "num_hidden_layers": "decoder_layers"}


def compute_angles(x: Tensor, width: int, span: int, first_position: int) -> Tensor:
    """[length of x, width / 2]: each position times the frequencies 10000^(-i / span)."""
    positions = torch.arange(x.size(-2), device=x.device) + first_position
    return torch.outer(positions, 10000 ** (-torch.arange(width // 2, device=x.device) / span))


def apply_rotary_embedding(x: Tensor) -> Tensor:
    angles = compute_angles(x, x.size(-1), x.size(-1) // 2, 0)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Sublayer(nn.Module):
    """A norm, an output projection and a residual sum around `transform`."""

    def __init__(self, config: TornaConfig, hidden_width: int) -> None:
        super().__init__()
        self.config = config
        self.norm = nn.LayerNorm(config.dim)
        self.output = nn.Linear(hidden_width, config.dim)

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        if self.config.norm == "pre":
            return x + self.output(self.transform(self.norm(x), *arguments))
        return self.norm(x + self.output(self.transform(x, *arguments)))


class FeedForward(Sublayer):
    def __init__(self, config: TornaConfig) -> None:
        super().__init__(config, config.ffn)
        self.input = nn.Linear(config.dim, config.ffn)

    def transform(self, x: Tensor) -> Tensor:
        return self.input(x).relu()


class Attention(Sublayer):
    def __init__(self, config: TornaConfig) -> None:
        super().__init__(config, config.dim)
        self.query = nn.Linear(config.dim, config.dim)
        self.key_value = nn.Linear(config.dim, 2 * config.dim)

    def transform(self, x: Tensor, memory: Tensor | None, key_mask: Tensor | None) -> Tensor:
        """It is self-attention without `memory`, and causal without `key_mask`."""
        parts = (self.query(x), *self.key_value(x if memory is None else memory).chunk(2, -1))
        query, key, value = (
            p.unflatten(-1, (self.config.heads, -1)).transpose(1, 2) for p in parts
        )
        positions = self.config.positions
        if positions == "aligned" or (positions == "rotary" and memory is None):
            query, key = apply_rotary_embedding(query), apply_rotary_embedding(key)
        mask = None if key_mask is None else key_mask.bool()[:, None, None, :]
        x = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)
        return x.transpose(1, 2).flatten(2)


def create_stack(config: TornaConfig, count: int, attention_names: list[str]) -> nn.ModuleList:
    layers = ({name: Attention(config) for name in attention_names} for _ in range(count))
    return nn.ModuleList(nn.ModuleDict(a | {"feed_forward": FeedForward(config)}) for a in layers)


class TornaForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """Inputs must be padded on the right."""

    config_class = TornaConfig

    def __init__(self, config: TornaConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.dim)
        self.encoder = create_stack(config, config.encoder_layers, ["attention"])
        # `generate` reads this from any attribute that is named `encoder`.
        self.encoder.main_input_name = self.main_input_name
        self.decoder = create_stack(config, config.decoder_layers, ["attention", "cross_attention"])
        norm = nn.LayerNorm if config.norm == "pre" else nn.Identity
        self.encoder_norm, self.decoder_norm = norm(config.dim), norm(config.dim)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def get_encoder(self, modality: str | None = None) -> nn.Module:
        encoder = nn.Module()
        encoder.forward = self.encode
        return encoder

    def embed(self, token_ids: Tensor) -> Tensor:
        dim = self.config.dim
        x = self.embedding(token_ids) * dim**0.5
        if self.config.positions != "sinusoidal":
            return x
        angles = compute_angles(x, dim, max(dim // 2, 2) - 1, 2)
        return x + functional.pad(torch.cat([angles.sin(), angles.cos()], -1), (0, dim % 2)).to(x)

    def encode(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> BaseModelOutput:
        x = self.embed(input_ids)
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        for layer in self.encoder:
            x = layer.feed_forward(layer.attention(x, None, mask))
        return BaseModelOutput(last_hidden_state=self.encoder_norm(x))

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: BaseModelOutput | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        memory = (encoder_outputs or self.encode(input_ids, attention_mask)).last_hidden_state
        mask = memory.new_ones(memory.shape[:2]) if attention_mask is None else attention_mask
        if decoder_input_ids is None and labels is not None:
            start = self.config.decoder_start_token_id
            decoder_input_ids = functional.pad(labels[:, :-1].clamp(min=0), (1, 0), value=start)
        x = self.embed(decoder_input_ids)
        for layer in self.decoder:
            x = layer.cross_attention(layer.attention(x, None, None), memory, mask)
            x = layer.feed_forward(x)
        logits = functional.linear(self.decoder_norm(x), self.embedding.weight)
        loss = None if labels is None else functional.cross_entropy(logits.transpose(1, 2), labels)
        return Seq2SeqLMOutput(loss=loss, logits=logits)
