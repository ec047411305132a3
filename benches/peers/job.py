"""What the peers' programs share: a job from the benchmark, and torna's vocabulary."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

Json = dict[str, Any]


def serve(work: Callable[[Json], Json]) -> None:
    """Does the job in the file that the command line names, and prints the answer."""
    print(json.dumps(work(json.loads(Path(sys.argv[1]).read_text()))))


def vocabulary(model: str | Path) -> Tokenizer:
    return Tokenizer.from_file(f"{model}/tokenizer.json")


def encode(vocab: Tokenizer, lines: list[str]) -> list[list[int]]:
    return [encoding.ids for encoding in vocab.encode_batch(lines)]


def by_length(sentences: list[list[int]], size: int) -> list[list[int]]:
    """The sentences' indices, longest first, in batches of `size`."""
    order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
    return [order[start : start + size] for start in range(0, len(order), size)]


def length_limit(job: Json, source: list[int]) -> int:
    return int(len(source) * job["max_length_ratio"]) + 10
