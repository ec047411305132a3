"""`read` of each structured format, from a cold cache: its time, and that its memory is bounded."""

import csv
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from xml.sax.saxutils import escape

from .. import inputs
from ..harness import CACHE, SCRATCH, Bench, remove, require
from ..inputs import Pair
from ..table import Row

# pyarrow's default.
ROW_GROUP_SIZE = 1024 * 1024
SEGMENTS_PER_DOCUMENT = 20
NESTED_COLUMNS = ["translation.es", "translation.an"]


def iterate_batches(pairs: Iterable[Pair], batch_size: int) -> Iterator[list[Pair]]:
    iterator = iter(pairs)
    while batch := list(islice(iterator, batch_size)):
        yield batch


def write_csv(path: Path, pairs: Iterable[Pair]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["es", "an"])
        writer.writerows(pairs)


def write_jsonl(path: Path, pairs: Iterable[Pair]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with path.open("w", encoding="utf-8") as file:
        for source, target in pairs:
            file.write(f'{{"translation": {{"es": {encode(source)}, "an": {encode(target)}}}}}\n')


def write_parquet(path: Path, pairs: Iterable[Pair]) -> None:
    # Imported here, so that the other rows run without it.
    import pyarrow
    import pyarrow.parquet

    translation = pyarrow.struct({"es": pyarrow.string(), "an": pyarrow.string()})
    with pyarrow.parquet.ParquetWriter(path, pyarrow.schema({"translation": translation})) as file:
        for group in iterate_batches(pairs, ROW_GROUP_SIZE):
            file.write_table(pyarrow.table({"translation": pyarrow.array(group, translation)}))


def write_wmt(path: Path, pairs: Iterable[Pair]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('<dataset id="benchmark">\n')
        for document_id, document in enumerate(iterate_batches(pairs, SEGMENTS_PER_DOCUMENT)):
            file.write(f'<doc id="{document_id}">\n')
            for side, role in enumerate(["src", "ref"]):
                file.write(f"<{role}>\n")
                for index, pair in enumerate(document):
                    file.write(f'<seg id="{index + 1}">{escape(pair[side])}</seg>\n')
                file.write(f"</{role}>\n")
            file.write("</doc>\n")
        file.write("</dataset>\n")


def write_xliff(path: Path, pairs: Iterable[Pair]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('<xliff version="1.2"><file source-language="es" target-language="an"><body>\n')
        for index, (source, target) in enumerate(pairs):
            sides = f"<source>{escape(source)}</source><target>{escape(target)}</target>"
            file.write(f'<trans-unit id="{index}">{sides}</trans-unit>\n')
        file.write("</body></file></xliff>\n")


def write_po(path: Path, pairs: Iterable[Pair]) -> None:
    # For printable text, a JSON string is also a PO string.
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with path.open("w", encoding="utf-8") as file:
        for source, target in pairs:
            file.write(f"msgid {encode(source)}\nmsgstr {encode(target)}\n\n")


@dataclass
class Format:
    parameter: str
    write_file: Callable[[Path, Iterable[Pair]], None]
    large_row_count: int
    columns: list[str] | None = None


FORMATS = [
    Format("jsonl", write_jsonl, 10_000_000, NESTED_COLUMNS),
    Format("parquet", write_parquet, 10_000_000, NESTED_COLUMNS),
    Format("csv", write_csv, 1_000_000, ["es", "an"]),
    Format("wmt", write_wmt, 1_000_000),
    Format("xliff", write_xliff, 1_000_000),
    Format("po", write_po, 1_000_000),
]


def repeat_pairs(corpus: list[Pair], row_count: int) -> Iterator[Pair]:
    sources, targets = (inputs.repeated([pair[i] for pair in corpus], row_count) for i in (0, 1))
    return zip(sources, targets, strict=True)


def measure_format(bench: Bench, corpus: list[Pair], file_format: Format) -> Row:
    row_count = bench.amount(100_000, file_format.large_row_count)
    path = SCRATCH / "pairs"
    file_format.write_file(path, repeat_pairs(corpus, row_count))
    stage = {"kind": "read", file_format.parameter: str(path), "columns": file_format.columns}
    remove(CACHE)
    timed = bench.run({"raw": stage})

    expected = hashlib.sha256()
    for _, target in repeat_pairs(corpus, row_count):
        expected.update(f"{target}\n".encode())
    with bench.result("raw.target").open("rb") as file:
        actual = hashlib.file_digest(file, "sha256")
    require(actual.digest() == expected.digest(), f"`{file_format.parameter}` misread its targets")
    return Row(
        f"`read` of `{file_format.parameter}`",
        f"{row_count:,} pairs, {path.stat().st_size / 1e6:,.0f} MB",
        timed.to_figure(),
        [],
        target=("under 1 GB", timed.megabytes < 1000),
        notes=[f"{timed.seconds / row_count * 1e6:.2f} s per million pairs"],
    )


def measure(bench: Bench) -> Iterator[Row]:
    # Every format holds such pairs unchanged, and drops none of them.
    corpus = [
        pair
        for pair in inputs.pairs(bench, "spa-arg")
        if all(side.strip() and side.isprintable() for side in pair)
    ]
    for file_format in FORMATS:
        yield measure_format(bench, corpus, file_format)
