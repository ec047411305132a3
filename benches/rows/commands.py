"""Many trivial `command` stages, cold and with nothing to do, against Snakemake."""

from collections.abc import Iterator

from ..harness import Bench, Timed
from ..table import Row

SNAKEFILE = """
rule all:
    input: expand("out/{i}.txt", i=range(config["count"]))

rule step:
    output: "out/{i}.txt"
    shell: "echo {wildcards.i} > {output}"
"""


def run_grid(bench: Bench, count: int) -> Timed:
    step = {
        "kind": "command",
        "env": {"i": "${i}"},
        "outputs": ["out"],
        "run": 'echo "$i" > "$out"',
    }
    return bench.run({"step": step}, grid={"i": list(range(count))})


def measure(bench: Bench) -> Iterator[Row]:
    count = bench.amount(100, 1_000)
    bench.write("Snakefile", [SNAKEFILE])
    options = ["--cores", bench.threads, "--scheduler", "greedy", "--quiet", "all"]
    # Python compiles a module when it first imports it, which is no part of a run.
    bench.time("snakemake", *options, "--config", "count=0")
    for state, target in [("cold", 10), ("nothing to do", 20)]:
        ours = run_grid(bench, count)
        theirs = bench.time("snakemake", *options, "--config", f"count={count}")
        peers = [theirs.to_figure("Snakemake")]
        yield Row(f"`command`, {state}", f"{count:,} stages", ours.to_figure(), peers, target)
