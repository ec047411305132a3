"""Real text for the benchmark, from a data directory with `parallel/PAIR` and `mono/LANG`."""

import gzip
import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from .harness import Bench, Json, require

Pair = tuple[str, str]


def read_lines(path: Path) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().split("\n")[:-1]


def lines(bench: Bench, pattern: str) -> list[str]:
    files = sorted(bench.data.glob(pattern))
    require(bool(files), f"{bench.data} has no {pattern}")
    return [line for file in files for line in read_lines(file)]


def pairs(bench: Bench, *names: str) -> list[Pair]:
    """The pairs of directories such as `spa-arg`."""
    found: list[Pair] = []
    for name in names:
        source, target = (lines(bench, f"parallel/{name}/*.{code}.gz") for code in name.split("-"))
        found += zip(source, target, strict=True)
    return found


def distinct_pairs(bench: Bench, name: str, words: range) -> list[Pair]:
    """Pairs in a fixed random order, with no line twice and each source of so many words."""
    seen: set[str] = set()
    found = []
    for pair in pairs(bench, name):
        fits = len(pair[0].split()) in words and len(pair[1]) < 3 * len(pair[0])
        if fits and pair[0] != pair[1] and pair[1].strip() and seen.isdisjoint(pair):
            seen.update(pair)
            found.append(pair)
    random.Random(1).shuffle(found)
    return found


def repeated(text: list[str], total: int) -> Iterator[str]:
    """The text over and over, each copy with its number added so that it is no repeat."""
    copies = (f"{line} {copy}" if copy else line for copy in count() for line in text)
    return islice(copies, total)


def read_stage(bench: Bench, name: str, corpus: list[Pair], total: int | None = None) -> Json:
    """Writes a corpus, grown or cut to `total` pairs, and returns the stage that reads it."""
    source, target = (
        bench.write(
            f"{name}.{side}", repeated([pair[side] for pair in corpus], total or len(corpus))
        )
        for side in (0, 1)
    )
    return {"kind": "read", "source": source, "target": target}
