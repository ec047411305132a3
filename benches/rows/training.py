"""`train` and `train_lm` against the same model in PyTorch, in real target tokens a second.

The small input is short lines in batches of 1,024 tokens; the large, long lines in batches of 2,048.
"""

from collections.abc import Iterator

from .. import inputs
from ..harness import Bench, Json, has_bf16
from ..table import Figure, Row

# PyTorch's steps of 1,024 tokens, for a few seconds' work.
STEPS = {"tiny": 24, "small": 12, "base": 4}
MODES = {"fp32": "PyTorch fp32", "bf16": "PyTorch bf16", "compiled": "PyTorch compiled"}
DROPOUT = 0.1


def measure_translation_models(bench: Bench) -> Iterator[Row]:
    return measure(bench, "train", "corpus", steps_factor=1)


def measure_language_models(bench: Bench) -> Iterator[Row]:
    return measure(bench, "train_lm", "corpus.target", steps_factor=2)


def measure(bench: Bench, kind: str, reference: str, steps_factor: int) -> Iterator[Row]:
    pair, words = ("cat-arn", range(10, 61)) if bench.large else ("spa-ast", range(1, 16))
    max_tokens = 2048 if bench.large else 1024
    corpus = inputs.read_stage(bench, "corpus", inputs.distinct_pairs(bench, pair, words)[:20_000])
    stages = {"corpus": corpus, "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": 8000}}
    for arch in bench.archs:
        steps = bench.amount(STEPS[arch], STEPS[arch] // 2) * steps_factor
        settings = {"arch": arch, "max_tokens": max_tokens, "dropout": DROPOUT, "steps": 4 * steps}
        model = {"kind": kind, "input": reference, "vocab": "vocab", **settings}
        ours = bench.run(stages | {"model": model})
        rate = ours.stage("model")["metrics"]["tokens_per_second"]

        directory, peers = bench.result("model"), []
        for mode, name in MODES.items():
            if {"fp32": True, "bf16": has_bf16(), "compiled": bench.compiled}[mode]:
                answer, megabytes = bench.peer(
                    "torch_training",
                    model=directory,
                    sides=[corpus["source"], corpus["target"]],
                    mode=mode,
                    steps=steps,
                    max_tokens=max_tokens,
                    dropout=DROPOUT,
                )
                peers.append(Figure(name, answer["tokens_per_second"], megabytes))
        size = f"{'long' if bench.large else 'short'} lines, batches of {max_tokens:,}"
        figure = Figure("torna", rate, ours.megabytes)
        yield Row(f"`{kind}`, `{arch}`", size, figure, peers, target=2, unit="tokens/s")


def measure_precision(bench: Bench) -> Iterator[Row]:
    """Whether 16-bit products cost quality: the validation loss after equal steps, against fp32's."""
    pair = "cat-arn" if bench.large else "spa-ast"
    pairs = inputs.distinct_pairs(bench, pair, range(1, 41))
    steps = bench.amount(400, 400)
    stages: Json = {
        "valid": inputs.read_stage(bench, "valid", pairs[:1000]),
        "corpus": inputs.read_stage(bench, "corpus", pairs[1000:]),
        "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": 2000},
    }
    model = {"kind": "train", "input": "corpus", "valid": "valid", "vocab": "vocab"}
    # These get far in few steps, so that rounding has something to spoil.
    settings = {"arch": "tiny", "positions": "aligned", "optimizer": "muon", "lr": 0.01}
    settings |= {"max_tokens": 1024, "steps": steps}
    exact, fast = (
        bench.run(stages | {"model": {**model, **settings, "precision": precision}})
        for precision in ("fp32", "auto")
    )
    expected, actual = (run.stage("model")["metrics"]["valid_loss"] for run in (exact, fast))
    yield Row(
        "`precision: auto`, `tiny`",
        f"{steps} steps of {pair}",
        Figure("torna", actual, fast.megabytes),
        [],
        target=("within 1% of fp32", abs(actual / expected - 1) < 0.01),
        unit="nats a token",
        notes=[f"{actual:.4f} against {expected:.4f}"],
    )
