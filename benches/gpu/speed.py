"""Times a GPU beside PyTorch in bf16, on random text. No time includes compiling kernels."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from transformer import EOS, Config, Transformer, padded

from ..harness import Bench
from ..peers.stepper import Stepper
from ..peers.trainer import batches, tokens_per_second
from ..table import Figure, Row
from . import synthetic
from .synthetic import LENGTHS

BEAM = 5


def peer(rate: float) -> list[Figure]:
    torch.cuda.empty_cache()
    return [Figure("PyTorch bf16", rate, 0)]


def warm_seconds(work: Callable[[], object]) -> float:
    """`work` must end by reading a value, which waits for the device."""
    with torch.inference_mode():
        work()
        start = time.perf_counter()
        work()
    return time.perf_counter() - start


def marginal_rate(seconds_for: Callable[[int], float], amount: int) -> float:
    """The first run fills the kernel cache; the next two differ only by `amount` units of work."""
    _, short, long = (
        seconds_for(count) for count in (amount + 1, amount // 4, amount // 4 + amount)
    )
    return amount / (long - short)


def untrained(model: Path, bench: Bench, dropout: float) -> Transformer:
    return Transformer(Config.load(model), dropout).to(bench.device)


def train(bench: Bench, arch: str, vocab: int, steps: int, target: float) -> Row:
    stages, lines = synthetic.create_corpus(bench, vocab)
    max_tokens, steps = max(8000 // bench.shrink, 64), max(steps // bench.shrink, 4)
    model = {"kind": "train", "input": "corpus", "vocab": "vocab", "arch": arch, "lr": 1e-4}
    tokens_per_step = max_tokens - sum(LENGTHS) / len(LENGTHS) / 2

    def seconds_for(count: int) -> float:
        run = bench.run(stages | {"model": model | {"max_tokens": max_tokens, "steps": count}})
        return float(count * tokens_per_step / run.stage("model")["metrics"]["tokens_per_second"])

    ours = Figure("torna", marginal_rate(seconds_for, steps) * tokens_per_step, 0)
    work = batches([(line, line) for line in lines], max_tokens, steps)
    theirs = tokens_per_second(untrained(bench.result("model"), bench, 0.1), work, "bf16")
    size = f"batches of {max_tokens:,}, vocabulary {vocab:,}"
    return Row(f"`train`, `{arch}`", size, ours, peer(theirs), target, "tokens/s")


def training(bench: Bench) -> Iterator[Row]:
    yield train(bench, "small", 8000, steps=200, target=2)
    yield train(bench, "big", 32000, steps=40, target=1)


def similarity(bench: Bench) -> Iterator[Row]:
    count, dim, heads, layers = max(8000 // bench.shrink, 8), 768, 12, 12
    encoder = synthetic.encoder(1000, dim, heads, layers)

    def seconds_for(pairs: int) -> float:
        sides = (synthetic.sentences(pairs, LENGTHS, 1000, seed) for seed in (1, 2))
        cosines = {"kind": "similarity", "input": "pairs", "model": str(encoder)}
        run = bench.run({"pairs": synthetic.read_stage(bench, "pairs", *sides), "cosines": cosines})
        return float(run.stage("cosines")["seconds"])

    ours = Figure("torna", 2 * marginal_rate(seconds_for, count), 0)
    layer = torch.nn.TransformerEncoderLayer(dim, heads, 4 * dim, 0, "gelu", batch_first=True)
    bert = torch.nn.Sequential(torch.nn.Embedding(1000, dim), *[layer] * layers)
    bert = bert.to(bench.device, torch.bfloat16).eval()
    lines = sorted(synthetic.sentences(2 * count, LENGTHS, 1000), key=len)
    work = [padded([[1, *s, 2] for s in lines[at : at + 256]]) for at in range(0, len(lines), 256)]
    seconds = warm_seconds(lambda: [bert(ids.to(bench.device)).mean(1).cpu() for ids in work])
    size = f"{count:,} pairs, LaBSE's layers with random weights"
    yield Row("`similarity`", size, ours, peer(len(lines) / seconds), 1, "sentences/s")


def beam_search(model: Transformer, source: torch.Tensor, steps: int) -> int:
    """So many steps of beam search. It leaves out end marks and backtracking, to PyTorch's gain."""
    count, stepper = len(source), Stepper(model, source)
    first_rows = torch.arange(count, device=source.device)[:, None] * BEAM
    sentences = (first_rows // BEAM).repeat_interleave(BEAM)
    tokens, parents = torch.full_like(sentences, EOS), sentences
    scores = -1e9 * torch.arange(BEAM, device=source.device).expand(count, BEAM)
    for position in range(steps):
        extended = stepper.step(tokens, parents, sentences, position) + scores.reshape(-1, 1)
        scores, chosen = extended.view(count, -1).topk(BEAM)
        tokens = (chosen % extended.size(1)).flatten()
        parents = (chosen // extended.size(1) + first_rows).flatten()
    return int(tokens[0])


def decoding(bench: Bench) -> Iterator[Row]:
    # A model of one step never ends a line, so every output is as long as it may be.
    stages, _ = synthetic.create_corpus(bench, 8000)
    count, words, steps = max(2000 // bench.shrink, 8), 20, 31
    stages["model"] = {"kind": "train", "input": "corpus", "vocab": "vocab", "steps": 1, "lr": 1e-9}
    search = {"kind": "translate", "model": "model", "input": "text.source", "beam": BEAM}
    stages["output"] = search | {"max_length_ratio": 1}

    def seconds_for(lines: int) -> float:
        text = synthetic.sentences(lines, range(words, words + 1), 4000)
        run = bench.run(stages | {"text": synthetic.read_stage(bench, "text", text, text)})
        return float(lines * steps / run.stage("output")["metrics"]["tokens_per_second"])

    ours = Figure("torna", marginal_rate(seconds_for, count) * steps, 0)
    model = untrained(bench.result("model"), bench, 0).to(torch.bfloat16).eval()
    source = torch.randint(EOS + 1, 4000, (count, words + 1), device=bench.device)
    seconds = warm_seconds(lambda: [beam_search(model, part, steps) for part in source.split(512)])
    size = f"{count:,} lines, `small` model"
    yield Row("`translate`, beam 5", size, ours, peer(count * steps / seconds), 2, "tokens/s")


CHECKS = [training, similarity, decoding]
