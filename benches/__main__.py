"""Times torna beside its peers, on the same input and cores, and prints a Markdown table."""

import argparse
import os
import platform
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from . import table
from .harness import ROOT, Bench
from .rows import (
    apertium,
    cleaning,
    comet,
    commands,
    mbr,
    noisy_channel,
    pretrained,
    reading,
    scale,
    scoring,
    similarity,
    training,
    translation,
)

ROWS: dict[str, Callable[[Bench], Iterator[table.Row]]] = {
    "cleaning": cleaning.measure,
    "reading": reading.measure,
    "score": scoring.measure_scores,
    "significance": scoring.measure_tests,
    "commands": commands.measure,
    "apertium": apertium.measure,
    "scale": scale.measure,
    "train": training.measure_translation_models,
    "train_lm": training.measure_language_models,
    "precision": training.measure_precision,
    "similarity": similarity.measure,
    "translate": translation.measure,
    "first_line": translation.measure_first_line,
    "noisy_channel": noisy_channel.measure,
    "t5_translate": pretrained.measure_translation,
    "t5_agreement": pretrained.measure_agreement,
    "t5_train": pretrained.measure_fine_tuning,
    "nllb_memory": pretrained.measure_memory,
    "comet": comet.measure,
    "mbr": mbr.measure,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="corpora, laid out as pipelines/data.yaml does")
    add("--torna", type=Path, help="the binary to time (default: a release build, made first)")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    add("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    add("--archs", nargs="+", choices=training.STEPS, default=list(training.STEPS))
    add("--threads", type=int, default=2, help="the cores that every program gets (default: 2)")
    add("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    add("--shrink", type=int, default=1, metavar="N", help="do 1/N of the work, to try a row out")
    return parser.parse_args()


def build_release() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / "target/release/torna"


def get_processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.split(": ")[1] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> None:
    options = parse_arguments()
    torna = options.torna.resolve() if options.torna else build_release()
    # Every program inherits these cores, whatever it makes of its own thread setting.
    cores = sorted(os.sched_getaffinity(0))[: options.threads]
    os.sched_setaffinity(0, cores)

    shrunk = f", on 1/{options.shrink} of the work" if options.shrink > 1 else ""
    print(f"{len(cores)} cores of {get_processor_name()}{shrunk}.\n\n{table.HEADER}", flush=True)
    failed = []
    for name in options.rows:
        for size in options.sizes:
            bench = Bench(
                torna=torna,
                data=options.data.resolve(),
                threads=len(cores),
                large=size == "large",
                archs=tuple(options.archs),
                compiled=not options.no_compile,
                shrink=options.shrink,
            )
            try:
                with bench.scratch():
                    for row in ROWS[name](bench):
                        print(row.format_markdown(), flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(f"{name} ({size})")
    if failed:
        sys.exit(f"not measured: {', '.join(failed)}")


main()
