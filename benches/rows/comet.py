"""`comet` against unbabel-comet. Neither time includes loading the model."""

from collections.abc import Iterator

from .. import inputs
from ..harness import PERSISTENT_DIRECTORY, ROOT, Bench, Json, Timed, require
from ..table import Figure, Row
from .scoring import system_output

# unbabel-comet needs older libraries than the other peers.
PYTHON = ROOT / "benches/.peers/comet/bin/python"
MODEL = PERSISTENT_DIRECTORY / "comet"
TEXTS = ("source", "input", "reference")


def run_torna(bench: Bench, rows: list[tuple[str, str, str]]) -> Timed:
    stages: Json = {
        name: {"kind": "read", "text": bench.write(name, (row[index] for row in rows))}
        for index, name in enumerate(TEXTS)
    }
    stages["quality"] = {"kind": "comet", "model": str(MODEL)} | {name: name for name in TEXTS}
    return bench.run(stages)


def measure(bench: Bench) -> Iterator[Row]:
    if not (MODEL / "hparams.yaml").exists():
        bench.peer("comet_metric", python=PYTHON, model=MODEL)
    name, words = ("cat-arn", range(10, 41)) if bench.large else ("spa-arg", range(3, 11))
    pairs = inputs.distinct_pairs(bench, name, words)[: bench.amount(300, 100) + 2]
    sources, references = map(list, zip(*pairs, strict=True))
    first, second, *rows = zip(sources, system_output(references, 1), references, strict=True)
    # The first run warms the page cache, and the second times the loading.
    run_torna(bench, [first])
    loading = run_torna(bench, [second]).stage("quality")["seconds"]
    timed = run_torna(bench, rows)
    rate = len(rows) / (timed.stage("quality")["seconds"] - loading)
    scores = map(float, inputs.read_lines(bench.result("quality.scores")))

    answer, megabytes = bench.peer("comet_metric", python=PYTHON, model=MODEL, rows=rows)
    gap = max(abs(ours - theirs) for ours, theirs in zip(scores, answer["scores"], strict=True))
    require(gap < 0.01, f"the scores differ by up to {gap:.4f}")
    yield Row(
        "`comet`, XLM-R base with random weights",
        f"{len(rows)} {'long' if bench.large else 'short'} lines",
        Figure("torna", rate, timed.megabytes),
        [Figure("unbabel-comet", len(rows) / answer["seconds"], megabytes)],
        2,
        "lines/s",
        [f"scores differ by up to {gap:.4f}"],
    )
