"""`score` and `compare` with BLEU, chrF and TER, against sacreBLEU."""

import json
import random
from collections.abc import Iterator

from .. import inputs
from ..harness import Bench, Json, require
from ..table import Row

METRICS = ["bleu", "chrf", "ter"]
SYSTEMS = 8


def references(bench: Bench, total: int) -> list[str]:
    language = "arg" if bench.large else "spa"
    lines = inputs.lines(bench, f"mono/{language}/*.gz")
    # One line of thousands of words would take sacreBLEU's TER longer than all the others.
    lines = [line for line in lines if 0 < len(line.split()) <= 500]
    random.Random(1).shuffle(lines)
    return list(inputs.repeated(lines, total))


def system_output(reference: list[str], seed: int) -> Iterator[str]:
    """The references with words dropped, replaced and moved, as a fair system would have them."""
    generator = random.Random(seed)
    others = " ".join(reference[:2000]).split()
    for line in reference:
        kept = [word for word in line.split() if generator.random() > 0.07]
        words = [generator.choice(others) if generator.random() < 0.2 else word for word in kept]
        start = generator.randint(0, len(words))
        if generator.random() < 0.5:
            words[start : start + 5] = words[start + 2 : start + 5] + words[start : start + 2]
        yield " ".join(words)


def read_stages(bench: Bench, total: int, systems: list[str]) -> Json:
    reference = references(bench, total)
    texts = {name: list(system_output(reference, seed)) for seed, name in enumerate(systems)}
    texts["reference"] = reference
    return {name: {"kind": "read", "text": bench.write(name, text)} for name, text in texts.items()}


def measure_scores(bench: Bench) -> Iterator[Row]:
    total = bench.amount(2_000, 100_000)
    score = {"kind": "score", "input": "system", "reference": "reference", "metrics": METRICS}
    ours = bench.run_cold(read_stages(bench, total, ["system"]) | {"score": score})
    bench.time("sacrebleu", "--version")  # Python compiles its modules on the first start.
    theirs = bench.time("sacrebleu", "reference", "-i", "system", "-m", *METRICS, "-w", 4)
    for metric, expected in zip(METRICS, json.loads(theirs.stdout), strict=True):
        found = ours.stage("score")["metrics"][metric]
        require(abs(found - expected["score"]) < 1e-4, f"{metric} is {found}, not {expected}")
    peers = [theirs.to_figure("sacreBLEU")]
    yield Row("`score`", f"{total:,} lines", ours.to_figure(), peers, 20, notes=["equal scores"])


def measure_tests(bench: Bench) -> Iterator[Row]:
    total, systems = bench.amount(500, 2_000), [f"system{n}" for n in range(SYSTEMS)]
    stages = read_stages(bench, total, systems)
    compare = {"kind": "compare", "systems": {name: name for name in systems}}
    for test, flag, left_out in [
        ("paired bootstrap", "--paired-bs", "randomisation_trials"),
        ("randomisation", "--paired-ar", "bootstrap_samples"),
    ]:
        table = compare | {"reference": "reference", "metrics": METRICS, left_out: 0}
        ours = bench.run_cold(stages | {"table": table})
        options = ["-m", *METRICS, flag, "--paired-jobs", bench.threads, "-f", "text"]
        theirs = bench.time("sacrebleu", "reference", "-i", *systems, *options)
        size = f"{SYSTEMS} systems of {total:,} lines"
        yield Row(f"`compare`, {test}", size, ours.to_figure(), [theirs.to_figure("sacreBLEU")], 20)
