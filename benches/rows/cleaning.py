"""`read`, `dedup` and `ratio_filter` from a cold cache, against OpusFilter."""

import json
from collections.abc import Iterator
from pathlib import Path

from .. import inputs
from ..harness import SCRATCH, Bench, Json, require
from ..table import Row

PAIRS = ("spa-arg", "spa-ast", "spa-oci", "cat-arn")
FILTERS = [
    {"LengthFilter": {"unit": "word", "min_length": 1, "max_length": 140}},
    {"LongWordFilter": {"threshold": 41}},
    {"AverageWordLengthFilter": {"min_length": 0, "max_length": 12}},
    {"LengthRatioFilter": {"unit": "word", "threshold": 4}},
    {"LengthRatioFilter": {"unit": "char", "threshold": 6}},
]


def stages(bench: Bench, total: int) -> Json:
    return {
        "raw": inputs.read_stage(bench, "raw", inputs.pairs(bench, *PAIRS), total),
        "unique": {"kind": "dedup", "input": "raw"},
        "clean": {"kind": "ratio_filter", "input": "unique"},
    }


def measure(bench: Bench) -> Iterator[Row]:
    total = bench.amount(100_000, 1_060_000)
    spec = stages(bench, total)
    ours = bench.run_cold(spec)

    raw, unique = [spec["raw"]["source"], spec["raw"]["target"]], ["unique.0", "unique.1"]
    filtering = {"inputs": unique, "outputs": ["clean.0", "clean.1"], "filters": FILTERS}
    steps = [
        {"type": "remove_duplicates", "parameters": {"inputs": raw, "outputs": unique}},
        {"type": "filter", "parameters": filtering},
    ]
    common = {"output_directory": str(SCRATCH), "default_n_jobs": bench.threads}
    config = bench.write("opusfilter.yaml", [json.dumps({"common": common, "steps": steps})])
    bench.time("opusfilter", "--help")  # Python compiles its modules on the first start.
    theirs = bench.time("opusfilter", config)

    # OpusFilter splits words at spaces only, so its decisions differ a little.
    kept = ours.stage("clean")["metrics"]["kept"]
    they_kept = (SCRATCH / "clean.0").read_bytes().count(b"\n")
    require(abs(kept - they_kept) < 0.05 * total, f"torna kept {kept} and OpusFilter {they_kept}")
    megabytes = sum(Path(side).stat().st_size for side in raw) / 1e6
    yield Row(
        "`read`, `dedup`, `ratio_filter`",
        f"{total:,} pairs, {megabytes:.0f} MB",
        ours.to_figure(),
        [theirs.to_figure("OpusFilter")],
        target=15,
        notes=[f"kept {kept:,} and {they_kept:,}"],
    )
