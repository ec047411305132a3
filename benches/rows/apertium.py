"""The `apertium` stage, which keeps lines apart, against plain `apertium`, which does not."""

from collections.abc import Iterator

from .. import inputs
from ..harness import Bench
from ..table import Row


def measure(bench: Bench) -> Iterator[Row]:
    language, mode = ("arg", "arg-spa") if bench.large else ("spa", "spa-ast")
    lines = inputs.lines(bench, f"mono/{language}/*.gz")[: bench.amount(8_000, 85_000)]
    text = bench.write("text", lines)
    stages = {
        "text": {"kind": "read", "text": text},
        "translated": {"kind": "apertium", "input": "text", "modes": [mode]},
    }
    ours = bench.run(stages)
    theirs = bench.time("apertium", "-u", mode, text, "translated")
    peers = [theirs.to_figure("`apertium -u`")]
    yield Row(
        "`apertium`", f"{len(lines):,} lines, {mode}", ours.to_figure(), peers, target=1 / 1.25
    )
