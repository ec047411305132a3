"""`translate`, by beam search and by sampling, against CTranslate2 on the same weights."""

import shlex
import sys
from collections.abc import Iterator

from .. import decoding, inputs
from ..harness import ROOT, SCRATCH, Bench, Json, Timed
from ..table import Row

METHODS: dict[str, Json] = {
    "beam 5": {"beam": 5},
    "sampling": {"sampling": {"top_k": 50, "top_p": 0.93, "temperature": 0.7}},
}


def measure(bench: Bench) -> Iterator[Row]:
    words = range(15, 41) if bench.large else range(1, 11)
    for arch in (arch for arch in bench.archs if arch in decoding.STEPS):
        line_count = bench.amount(1000, 800) // (4 if arch == "base" else 1)
        task = decoding.prepare(bench, ["direct"], words, line_count, arch)
        converted = SCRATCH / f"converted-{arch}"
        bench.time(sys.executable, "-m", "benches.peers.convert", task.models["direct"], converted)
        for label, method in METHODS.items():
            for precision, peer_precision in decoding.PRECISIONS.items():
                stage = {"kind": "translate", "precision": precision, **method}
                ours, _ = task.decode(stage, task.lines)
                job = {"converted": converted, "precision": peer_precision, **method}
                theirs, outputs = task.peer(f"CTranslate2 {peer_precision}", "ctranslate", **job)
                is_exact = "beam" in method and precision == "auto" and arch == "small"
                notes = [task.agreement(stage, outputs, 100)] if is_exact else []
                work = f"`translate`, {label}, `{precision}`"
                yield Row(work, task.describe(), ours, [theirs], 2, "tokens/s", notes)


def measure_first_line(bench: Bench) -> Iterator[Row]:
    """Whole processes that translate one line into 10 tokens, which a model of one step never ends."""
    if bench.large:
        return
    pairs = inputs.distinct_pairs(bench, "cat-arn", range(10, 21))
    training = {"input": "corpus", "vocab": "vocab", "steps": 1, "max_tokens": 64, "lr": 1e-9}
    stages = {
        "corpus": inputs.read_stage(bench, "corpus", pairs),
        "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": 8000},
        "model": {"kind": "train", "arch": "base", **training},
        "exported": {"kind": "export", "model": "model", "format": "ctranslate2"},
    }
    bench.run(stages)
    model, exported = bench.result("model"), bench.result("exported")
    line = bench.write("line", [pairs[0][0]])

    def time_command(*command: object) -> Timed:
        script = f"exec {shlex.join(map(str, command))} < {shlex.quote(line)}"
        return sorted(
            (bench.time("sh", "-c", script) for _ in range(5)), key=lambda run: run.seconds
        )[2]

    ours = time_command(bench.torna, "translate", "--model", model, "--max-length-ratio", 0)
    peer = [sys.executable, ROOT / "benches/peers/first_line.py", exported]
    peers = [
        time_command(*peer, precision, bench.threads, 11).to_figure(f"CTranslate2 {precision}")
        for precision in decoding.PRECISIONS.values()
    ]
    yield Row(
        "`torna translate`, loading included", "one line, `base` model", ours.to_figure(), peers, 2
    )
