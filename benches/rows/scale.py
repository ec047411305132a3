"""The two figures that have no peer: memory on a huge corpus, and a huge grid with nothing to do."""

from collections.abc import Iterator

from ..harness import Bench
from ..table import Row
from . import cleaning, commands


def measure(bench: Bench) -> Iterator[Row]:
    total = bench.amount(1_340_000, 13_400_000)
    timed = bench.run(cleaning.stages(bench, total))
    yield Row(
        "`read`, `dedup`, `ratio_filter`",
        f"{total:,} pairs",
        timed.to_figure(),
        [],
        target=("under 1 GB", timed.megabytes < 1000),
        notes=[f"{timed.seconds / total * 1e6:.2f} s per million pairs"],
    )

    count = bench.amount(1_000, 10_000)
    commands.run_grid(bench, count)
    again = commands.run_grid(bench, count)
    target = ("under 1 s", again.seconds < 1)
    yield Row("nothing to do", f"{count:,} instances", again.to_figure(), [], target)
