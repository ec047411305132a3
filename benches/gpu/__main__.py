"""Checks that a GPU gives the CPU's results, and then times it beside PyTorch in bf16."""

import argparse
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import table
from ..harness import Bench
from . import agreement, calls, speed

Check = Callable[[Bench], Iterator[agreement.Gap | table.Row]]
PARTS: dict[str, tuple[str, Sequence[Check]]] = {
    "agreement": (agreement.HEADER, agreement.CHECKS),
    "speed": (table.HEADER, speed.CHECKS),
    "calls": (calls.HEADER, calls.CHECKS),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/check-gpu", description=__doc__)
    add = parser.add_argument
    add("torna", type=Path, help="a binary built with `--features cuda` or `--features wgpu`")
    add("--only", choices=["agreement", "speed"], help="do one part")
    add("--stub-driver", type=Path, metavar="PROGRAM", help="only count calls, on this stub driver")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script out")
    add("--shrink", type=int, default=1, metavar="N", help="do 1/N of the timed work")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    threads = min(os.cpu_count() or 1, 8)
    bench = Bench(options.torna.resolve(), threads, options.shrink, device=options.device)
    bench.stub_driver = options.stub_driver and options.stub_driver.resolve()
    failed = []
    for name, (header, checks) in PARTS.items():
        if options.only not in (None, name) or (name == "calls") != bool(bench.stub_driver):
            continue
        print(f"\n{header}", flush=True)
        for check in checks:
            try:
                with bench.scratch():
                    for row in check(bench):
                        print(row.format_markdown(), flush=True)
                        if isinstance(row, agreement.Gap) and not row.is_within_limit():
                            failed.append(row.what)
            except Exception:
                traceback.print_exc()
                failed.append(check.__name__)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main()
