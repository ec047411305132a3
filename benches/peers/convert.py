"""Converts a torna translation model with pre-norm layers and rotary positions to CTranslate2.

Usage: python -m benches.peers.convert MODEL OUTPUT
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs
from safetensors.numpy import load_file

from .job import vocabulary

directory, output = map(Path, sys.argv[1:])
config = json.loads((directory / "config.json").read_text())
weights = load_file(directory / "model.safetensors")


def set_linear(spec: Any, *names: str) -> None:
    spec.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
    spec.bias = np.concatenate([weights[f"{name}.bias"] for name in names])


def set_norm(spec: Any, name: str) -> None:
    spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]


def set_attention(spec: Any, name: str, *projections: list[str]) -> None:
    set_norm(spec.layer_norm, f"{name}.norm")
    for linear, parts in zip(spec.linear, [*projections, ["output"]], strict=True):
        set_linear(linear, *(f"{name}.{part}" for part in parts))


def set_stack(spec: Any, stack: str) -> None:
    set_norm(spec.layer_norm, f"{stack}_norm")
    for index, layer in enumerate(spec.layer):
        name = f"{stack}.{index}"
        set_attention(layer.self_attention, f"{name}.attention", ["query", "key_value"])
        if stack == "decoder":
            set_attention(layer.attention, f"{name}.cross_attention", ["query"], ["key_value"])
        set_norm(layer.ffn.layer_norm, f"{name}.feed_forward.norm")
        set_linear(layer.ffn.linear_0, f"{name}.feed_forward.input")
        set_linear(layer.ffn.linear_1, f"{name}.feed_forward.output")


shared = {"num_heads": config["heads"], "rotary_dim": 0, "rotary_interleave": False}
encoder = specs.TransformerEncoderSpec(config["encoder_layers"], **shared)
decoder = specs.TransformerDecoderSpec(config["decoder_layers"], **shared)
set_stack(encoder, "encoder")
set_stack(decoder, "decoder")
for tied in (encoder.embeddings[0], decoder.embeddings, decoder.projection):
    tied.weight = weights["embedding.weight"]
# The encoder adds sinusoids even when its attention is rotary, unless it is given a table.
encoder.position_encodings.encodings = np.zeros((1024, config["dim"]), np.float32)

model = specs.TransformerSpec(encoder, decoder)
vocab = vocabulary(directory)
pieces = [vocab.id_to_token(token) for token in range(config["vocab_size"])]
model.register_source_vocabulary(pieces)
model.register_target_vocabulary(pieces)
model.config.decoder_start_token = "</s>"
model.config.layer_norm_epsilon = 1e-5
model.validate()
model.optimize()
output.mkdir()
model.save(str(output))
