"""`noisy_channel`: the exact search against PyTorch's, and the default search against the exact one."""

from collections.abc import Iterator
from dataclasses import replace

from .. import decoding
from ..harness import Bench, has_bf16
from ..table import Row

SEARCH = {"beam": 5, "candidates": 6, "channel_weight": 0.3, "lm_weight": 0.3, "lenpen": 1.0}


def measure(bench: Bench) -> Iterator[Row]:
    words = range(12, 21) if bench.large else range(2, 7)
    task = decoding.prepare(bench, ["direct", "channel", "lm"], words, bench.amount(256, 64))
    stage = {"kind": "noisy_channel", "channel": "channel", "lm": "lm", **SEARCH}
    exact = stage | {"exact": True}
    ours, reference = (task.decode(variant, task.lines)[0] for variant in (stage, exact))
    reference.name = "`exact: true`"
    yield Row("`noisy_channel`, beam 5", task.describe(), ours, [reference], 10, "tokens/s")

    task = replace(task, lines=task.lines[: bench.amount(32, 8)])
    ours, _ = task.decode(exact, task.lines)
    peers = [
        task.peer(f"PyTorch {precision}", "torch_noisy_channel", precision=precision, **SEARCH)
        for precision in ["float32", *["bfloat16"] * has_bf16()]
    ]
    notes = [task.agreement(exact, peers[0][1], 4)]
    work = "`noisy_channel`, `exact: true`"
    yield Row(work, task.describe(), ours, [figure for figure, _ in peers], 2, "tokens/s", notes)
