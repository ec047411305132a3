"""`mbr` on 128 samples a line, against `fastchrf` and `mbrs`. torna's time is its whole process."""

import json
import random
from collections.abc import Iterator

from .. import inputs
from ..harness import Bench, require
from ..table import Figure, Row
from .scoring import system_output

SAMPLE_COUNT = 128
# The metric, the peer, the target ratio, and the fraction of the lines that the peer gets.
COMPARISONS = [("chrf", "fastchrf", 2, 0.1), ("chrf", "mbrs", 10, 0.01), ("bleu", "mbrs", 10, 0.01)]


def write_samples(bench: Bench, line_count: int) -> str:
    """An n-best list whose hypotheses are real sentences with words dropped, replaced and moved."""
    word_counts = range(20, 41) if bench.large else range(8, 16)
    sentences = inputs.lines(bench, "mono/arg/*.gz")
    sentences = [line for line in sentences if len(line.split()) in word_counts]
    sentences = random.Random(1).sample(sentences, line_count)
    samples = zip(*(system_output(sentences, seed) for seed in range(SAMPLE_COUNT)), strict=True)
    entries = (
        {
            "version": 1,
            "source_length": 1,
            "hypotheses": [{"text": text, "length": 1, "direct": -1.0} for text in texts],
        }
        for texts in samples
    )
    return bench.write("samples.jsonl", (json.dumps(row, ensure_ascii=False) for row in entries))


def measure(bench: Bench) -> Iterator[Row]:
    line_count = bench.amount(1_000, 1_000)
    nbest = write_samples(bench, line_count)
    size = f"{line_count:,} {'long' if bench.large else 'short'} lines, {SAMPLE_COUNT} samples each"
    for metric, package, target, fraction in COMPARISONS:
        stage = {"kind": "mbr", "input": "samples", "metric": metric}
        timed = bench.run_cold({"samples": {"kind": "file", "path": nbest}, "output": stage})
        peer_count = max(round(line_count * fraction), 1)
        answer, megabytes = bench.peer(
            "minimum_bayes_risk", package=package, metric=metric, nbest=nbest, line_count=peer_count
        )
        winners = inputs.read_lines(bench.result("output"))[:peer_count]
        equal_count = sum(a == b for a, b in zip(winners, answer["winners"], strict=True))
        # The peers sum in 32 bits or in another order, which can reverse a tie.
        require(equal_count >= 0.9 * peer_count, f"{equal_count} of {peer_count} choices are equal")
        yield Row(
            f"`mbr`, {metric}",
            size,
            Figure("torna", line_count / timed.seconds, timed.megabytes),
            [Figure(package, peer_count / answer["seconds"], megabytes)],
            target,
            "lines/s",
            [f"the same choice on {equal_count} of the peer's {peer_count} lines"],
        )
