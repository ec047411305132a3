"""Times training steps of a torna model's architecture in PyTorch, on the CPU."""

from pathlib import Path

import torch
from transformer import Config, Transformer

from ..inputs import read_lines
from .job import Json, encode, serve, vocabulary
from .trainer import batches, tokens_per_second


def train(job: Json) -> Json:
    torch.set_num_threads(job["threads"])
    model = Transformer(Config.load(Path(job["model"])), job["dropout"])
    vocab = vocabulary(job["model"])
    sources, targets = (encode(vocab, read_lines(Path(side))) for side in job["sides"])
    pairs = [(s if model.encoder else [], t) for s, t in zip(sources, targets, strict=True)]
    work = batches(pairs, job["max_tokens"], job["steps"])
    return {"tokens_per_second": tokens_per_second(model, work, job["mode"])}


serve(train)
