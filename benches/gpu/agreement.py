"""Holds every neural stage on a GPU to the same stage on the CPU in fp32."""

import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..harness import CACHE, SCRATCH, Bench, Json, require
from ..inputs import read_lines
from . import synthetic, tensors

HEADER = "| check | gap | limit | verdict |\n| --- | ---: | ---: | --- |"
WORDS = 12
ARCH = {"dim": 32, "heads": 2, "ffn": 64, "encoder_layers": 1, "decoder_layers": 1}
COPYING = {
    "vocab": "vocab",
    "arch": ARCH,
    "max_tokens": 256,
    "dropout": 0,
    "lr": 0.01,
    "steps": 300,
}
COPIER = COPYING | {"kind": "train", "input": "corpus", "optimizer": "muon"}
# `auto` is bf16 on a GPU that has it.
LIMITS = {"fp32": 0.001, "fp16": 0.03, "auto": 0.03}
CPU_CACHE = SCRATCH / "cpu"


@dataclass
class Gap:
    what: str
    value: float
    limit: float

    def is_within_limit(self) -> bool:
        return self.value <= self.limit

    def format_markdown(self) -> str:
        verdict = "passed" if self.is_within_limit() else "FAILED"
        return f"| {self.what} | {self.value:.3g} | {self.limit:g} | {verdict} |"


def corpus(bench: Bench) -> Json:
    """Lines to copy, and others to try."""
    train, test = (synthetic.sentences(count, range(2, 7), WORDS, count) for count in (2000, 12))
    return {
        "corpus": synthetic.read_stage(bench, "corpus", train, train),
        "test": synthetic.read_stage(bench, "test", test, test),
        "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": 300},
    }


def on_cpu(bench: Bench) -> Bench:
    return replace(bench, device="cpu")


def weights(model: Path) -> torch.Tensor:
    stored = tensors.load(model / "model.safetensors")
    return torch.cat([stored[name] for name in sorted(stored)])


def compute_changed_fraction(found: Path, expected: Path) -> float:
    pairs = list(zip(read_lines(found), read_lines(expected), strict=True))
    return sum(ours != theirs for ours, theirs in pairs) / len(pairs)


def losses_and_gradients(bench: Bench) -> Iterator[Gap]:
    # With so large an epsilon, Adam's one step is the gradient times a constant.
    one_step = COPYING | {"steps": 1, "warmup": 1, "clip_norm": 0, "adam_eps": 1e4, "lr": 1e4}
    languages = dict.fromkeys(["source_language", "target_language"], "spa_Latn")
    directory = str(synthetic.write_published_model(WORDS, dim=32))
    inputs = corpus(bench) | {"published": {"kind": "pretrained", "model": directory, **languages}}
    tuned = {"kind": "train", "input": "corpus", "init": "published", "vocab": None, "arch": None}
    variants: dict[str, Json] = {
        "`train`": {"kind": "train", "input": "corpus"},
        "`train`, aligned": {"kind": "train", "input": "corpus", "positions": "aligned"},
        "`train_lm`": {"kind": "train_lm", "input": "corpus.target"},
        "`train`, NLLB's family": tuned,
        "`train`, NLLB's family, `lora`": tuned | {"lora": {"rank": 4}},
    }
    for label, variant in variants.items():
        step = one_step | variant | {"precision": "fp32"}
        reference = {"fp32": step, "start": step | {"lr": 1e-30}}
        cpu = on_cpu(bench).run(inputs | reference, cache=CPU_CACHE)
        start, expected = (weights(bench.result(name, CPU_CACHE)) for name in ("start", "fp32"))
        gpu = bench.run(inputs | {name: step | {"precision": name} for name in LIMITS})
        for precision, limit in LIMITS.items():
            ours = gpu.stage(precision)["metrics"]["train_loss"]
            theirs = cpu.stage("fp32")["metrics"]["train_loss"]
            yield Gap(f"{label}, loss, {precision}, relative", abs(ours / theirs - 1), limit)
            gap = (weights(bench.result(precision)) - expected).norm() / (expected - start).norm()
            yield Gap(f"{label}, gradient, {precision}, relative", float(gap), limit)


def copying(bench: Bench) -> Iterator[Gap]:
    stages = corpus(bench) | {"model": COPIER}
    bench.run(stages, "model")
    stages["copied"] = {"kind": "translate", "model": "model", "input": "test.source"}
    on_cpu(bench).run(stages, "copied")
    wrong = compute_changed_fraction(bench.result("copied"), bench.result("test.target"))
    # So small a model misses about one line in six on the CPU too; an untrained one misses all.
    yield Gap("copy task, trained here and decoded on the CPU, lines wrong", wrong, 0.35)


def resuming(bench: Bench) -> Iterator[Gap]:
    stages = corpus(bench) | {
        "model": COPIER | {"steps": 30, "checkpoint_every": 2, "dropout": 0.1}
    }
    bench.run(stages, "model")
    whole = bench.result("model")
    cache = SCRATCH / "killed"
    command = [*bench.command(stages, cache), "model"]
    with subprocess.Popen(command, cwd=SCRATCH, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not any(cache.glob("*/work/*/state/checkpoint*")):
            time.sleep(0.005)
        run.kill()
    resumed = subprocess.run(command, cwd=SCRATCH, capture_output=True, text=True, check=True)
    require("resumed at step" in resumed.stderr, f"it did not resume:\n{resumed.stderr}")
    gap = (weights(bench.result("model", cache)) - weights(whole)).abs().max()
    yield Gap("killed and resumed, largest change in a weight", float(gap), 0)


def best_scores(nbest: Path) -> torch.Tensor:
    """The log-probabilities of each line's best hypothesis."""
    best = [json.loads(line)["hypotheses"][0] for line in read_lines(nbest)]
    return torch.tensor([[one.get(n, 0.0) for n in ("direct", "channel", "lm")] for one in best])


def inference(bench: Bench) -> Iterator[Gap]:
    models = corpus(bench) | {
        "direct": COPIER,
        "channel": COPYING | {"kind": "train", "input": "corpus", "reverse": True, "steps": 100},
        "lm": COPYING | {"kind": "train_lm", "input": "corpus.target", "steps": 20},
    }
    on_cpu(bench).run(models, cache=CPU_CACHE)
    given = corpus(bench) | {
        name: {"kind": "file", "path": str(bench.result(name, CPU_CACHE))}
        for name in ("direct", "channel", "lm")
    }
    given["pairs"] = synthetic.read_stage(
        bench, "pairs", *(synthetic.sentences(12, range(1, 20), WORDS, seed) for seed in (1, 2))
    )
    encoder = synthetic.encoder(WORDS, dim=32, heads=2, layers=2)

    def run(on: Bench, precision: str, cache: Path) -> dict[str, Path]:
        search = {"model": "direct", "input": "test.source", "max_length_ratio": 1}
        scorers = {"channel": "channel", "lm": "lm"}
        neural: Json = {
            "similarity": {"kind": "similarity", "input": "pairs", "model": str(encoder)},
            "translate": {"kind": "translate", "beam": 3, **search},
            "sampled": {"kind": "translate", "sampling": {"top_k": 3}, **search},
            "noisy_channel": {"kind": "noisy_channel", "beam": 2, **search, **scorers},
            "rescore": {
                "kind": "rescore",
                "input": "translate",
                "source": "test.source",
                **scorers,
            },
        }
        stages = {name: stage | {"precision": precision} for name, stage in neural.items()}
        stages["rerank"] = {"kind": "rerank", "input": "rescore", "channel_weight": 0.5}
        on.run(given | stages, cache=cache)
        parts = [*stages, "similarity.scores", "translate.nbest", "noisy_channel.nbest"]
        return {part: bench.result(part, cache) for part in parts}

    cpu = run(on_cpu(bench), "fp32", CPU_CACHE)
    for precision, limit in LIMITS.items():
        gpu = run(bench, precision, CACHE)
        cosines = zip(*(read_lines(side["similarity.scores"]) for side in (gpu, cpu)), strict=True)
        gap = max(abs(float(ours) - float(theirs)) for ours, theirs in cosines)
        yield Gap(f"`similarity`, {precision}, cosine", gap, min(limit, 0.01))
        for name in ("translate", "sampled", "noisy_channel", "rerank"):
            fraction = compute_changed_fraction(gpu[name], cpu[name])
            yield Gap(f"`{name}`, {precision}, lines changed", fraction, 5 * limit)
        for name in ("translate.nbest", "noisy_channel.nbest", "rescore"):
            found, expected = best_scores(gpu[name]), best_scores(cpu[name])
            gap = float((found - expected).norm() / expected.norm())
            yield Gap(f"`{name}` scores, {precision}, relative", gap, limit)


CHECKS = [losses_and_gradients, copying, resuming, inference]
