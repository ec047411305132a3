"""What the decoding rows share: models trained once and kept, and lines that they have not seen.

A model must be trained for its outputs to have real lengths. Delete `benches/.work` to train again.
"""

from dataclasses import dataclass
from pathlib import Path

from . import inputs
from .harness import PERSISTENT_DIRECTORY, Bench, Json, require
from .table import Figure

LIMIT = {"max_length_ratio": 1.5}
HELD_OUT = 12_000
# Only the direct model's quality changes how much work a search is.
STEPS = {"small": {"direct": 500, "channel": 100, "lm": 100}, "base": {"direct": 100}}
# Each `precision`, and CTranslate2's compute type that it is compared with.
PRECISIONS = {"auto": "float32", "int8": "int8"}
KINDS: dict[str, Json] = {
    "direct": {"kind": "train", "input": "corpus"},
    "channel": {"kind": "train", "input": "corpus", "reverse": True},
    "lm": {"kind": "train_lm", "input": "corpus.target"},
}


@dataclass
class Task:
    bench: Bench
    models: dict[str, Path]
    lines: list[str]
    arch: str

    def decode(self, stage: Json, lines: list[str]) -> tuple[Figure, list[str]]:
        """Runs a decoding stage, and returns its rate without the loading, and its output."""
        stages: Json = {
            name: {"kind": "file", "path": str(path)} for name, path in self.models.items()
        }
        stages["text"] = {"kind": "read", "text": self.bench.write("text", lines)}
        stages["output"] = {"model": "direct", "input": "text", **LIMIT, **stage}
        timed = self.bench.run(stages, "output")
        rate = timed.stage("output")["metrics"]["tokens_per_second"]
        return Figure("torna", rate, timed.megabytes), inputs.read_lines(
            self.bench.result("output")
        )

    def peer(self, name: str, program: str, **job: object) -> tuple[Figure, list[str | None]]:
        """Runs a peer, whose output is None where it may have been cut at another length than torna's."""
        answer, megabytes = self.bench.peer(
            program, lines=self.lines, **self.models, **LIMIT, **job
        )
        return Figure(name, answer["tokens_per_second"], megabytes), answer["outputs"]

    def agreement(self, stage: Json, expected: list[str | None], count: int) -> str:
        """Checks that in fp32 the first lines come out as the peer's do."""
        _, found = self.decode(stage | {"precision": "fp32"}, self.lines[:count])
        same = [ours == theirs for ours, theirs in zip(found, expected, strict=False) if theirs]
        note = f"in fp32, {sum(same)} of {len(same)} outputs are the peer's"
        require(bool(same) and sum(same) >= 0.75 * len(same), note)
        return note

    def describe(self) -> str:
        return f"{len(self.lines):,} {'long' if self.bench.large else 'short'} lines, `{self.arch}`"


def prepare(bench: Bench, names: list[str], words: range, count: int, arch: str = "small") -> Task:
    pairs = inputs.distinct_pairs(bench, "cat-arn", range(1, 41))
    stages = {
        "corpus": inputs.read_stage(bench, "corpus", pairs[HELD_OUT:]),
        "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": 8000},
    }
    for name in names:
        settings = {"vocab": "vocab", "arch": arch, "norm": "pre", "max_tokens": 1024, "dropout": 0}
        stages[name] = (
            KINDS[name] | settings | {"steps": STEPS[arch][name], "optimizer": "muon", "lr": 3e-3}
        )
    cache = PERSISTENT_DIRECTORY / "models"
    bench.run(stages, cache=cache)
    lines = [source for source, _ in pairs[:HELD_OUT] if len(source.split()) in words]
    return Task(bench, {name: bench.result(name, cache) for name in names}, lines[:count], arch)
