"""Counts what a CUDA build asks of the driver, on a stub driver that runs no kernel.

The counts are budgets, and say nothing of a GPU's speed. The stub is a program that runs the rest
of its command line, and prints the counts as JSON.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..harness import CACHE, SCRATCH, Bench, Json, require
from . import synthetic
from .agreement import Gap

HEADER = "| count | value | budget | verdict |\n| --- | ---: | ---: | --- |"
VOCAB_SIZE = 32_000
MODEL = {"kind": "train", "input": "corpus", "vocab": "vocab", "max_tokens": 8000}
Counts = dict[str, float]


@dataclass
class StubRunner:
    bench: Bench
    stages: Json

    def count_calls(self, stage: Json, capability: int = 90, toolkit: Path | None = None) -> Counts:
        """Runs `stage`, with the kernels that earlier calls compiled."""
        command = self.bench.command(self.stages | {"counted": stage}, CACHE)
        variables = [f"XDG_CACHE_HOME={SCRATCH / 'kernels'}"]
        variables += [f"CUDA_PATH={toolkit}"] if toolkit else []
        stub = ["env", f"NULL_CUDA_SM={capability}", self.bench.stub_driver, "env", *variables]
        counts: Counts = json.loads(self.bench.time(*stub, *command, "--force", "counted").stdout)
        return counts

    def succeeds(self, stage: Json, capability: int = 90, toolkit: Path | None = None) -> bool:
        try:
            return self.count_calls(stage, capability, toolkit)["launches"] > 0
        except RuntimeError:
            return False


def compare_with_budgets(
    label: str, short: Counts, long: Counts, step_count: int, budgets: Counts
) -> Iterator[Gap]:
    """`long` made `step_count` more steps than `short`."""
    for name, budget in budgets.items():
        yield Gap(f"{label}, {name}", (long[name] - short[name]) / step_count, budget)


def count_training_calls(bench: Bench) -> Iterator[Gap]:
    runner = StubRunner(bench, synthetic.create_corpus(bench, VOCAB_SIZE)[0])
    # NVRTC fails on these headers, so a run that succeeds with them has not called it.
    broken_toolkit = SCRATCH / "toolkit"
    (broken_toolkit / "include").mkdir(parents=True)
    (broken_toolkit / "include/mma.h").write_text("#error\n")
    model = MODEL | {"arch": "small", "validate_every": 1000}
    short_run = model | {"steps": 30}
    require(not runner.succeeds(short_run, toolkit=broken_toolkit), "NVRTC read no header")

    short, long = (runner.count_calls(model | {"steps": steps}) for steps in (30, 200))
    budgets: Counts = {"launches": 400, "uploads": 8, "waits": 1}
    yield from compare_with_budgets("a step of `small`", short, long, 170, budgets)
    yield Gap("kernels in 200 steps", long["kernels"], 150)
    yield Gap("kernels after step 30", long["kernels"] - short["kernels"], 0)
    calls_nvrtc = not runner.succeeds(short_run, toolkit=broken_toolkit)
    yield Gap("second runs that call NVRTC", calls_nvrtc, 0)
    for capability in (75, 80):
        has_failed = not runner.succeeds(model | {"steps": 2}, capability)
        yield Gap(f"failures at compute capability {capability}", has_failed, 0)


def measure_peak_memory(bench: Bench) -> Iterator[Gap]:
    stages, _ = synthetic.create_corpus(bench, VOCAB_SIZE)
    # These fill one batch.
    lines = synthetic.sentences(1, range(999, 1000), VOCAB_SIZE // 2)
    lines += synthetic.sentences(280, range(24, 25), VOCAB_SIZE // 2)
    stages["batch"] = synthetic.read_stage(bench, "batch", lines, lines)
    counts = StubRunner(bench, stages).count_calls(
        MODEL | {"input": "batch", "arch": "big", "steps": 3}
    )
    yield Gap("peak GB of `big`, with a line of 1,000 tokens", counts["peak_mb"] / 1024, 14)


def count_search_calls(bench: Bench) -> Iterator[Gap]:
    stages, _ = synthetic.create_corpus(bench, VOCAB_SIZE)
    lines = synthetic.sentences(64, range(20, 21), VOCAB_SIZE // 2)
    stages["text"] = synthetic.read_stage(bench, "text", lines, lines)
    stages["model"] = MODEL | {"steps": 1, "max_tokens": 64, "resources": {"gpus": 0}}
    runner = StubRunner(bench, stages)
    # The stub's zeros never end a line, so the length limit sets the number of steps.
    search = {"kind": "translate", "model": "model", "input": "text.source"}
    short, long = (runner.count_calls(search | {"max_length_ratio": ratio}) for ratio in (1, 6))
    require(long["downloads"] - short["downloads"] == 100, "the search stopped before its limit")
    # A step waits once, for its result. CubeCL adds a wait every 64 uploads, to free their buffers.
    budgets = {"launches": 120, "uploads": 1, "waits": 1.02}
    yield from compare_with_budgets("a step of beam search", short, long, 100, budgets)
    for capability in (75, 80):
        has_failed = not runner.succeeds(search | {"max_length_ratio": 0}, capability)
        yield Gap(f"failed searches at compute capability {capability}", has_failed, 0)


CHECKS = [count_training_calls, measure_peak_memory, count_search_calls]
