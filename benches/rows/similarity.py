"""`similarity` with LaBSE, against sentence-transformers and CTranslate2.

A peer counts only if its cosines are within 0.01 of fp32's. No time includes loading the model.
"""

from collections.abc import Iterator
from unicodedata import normalize

from .. import inputs
from ..harness import PERSISTENT_DIRECTORY, Bench, Timed, has_bf16, require
from ..table import Figure, Row

MODEL = "sentence-transformers/LaBSE"
TOLERANCE = 0.01
# The first is the reference for accuracy.
PEERS = [
    ("sentence-transformers", "float32"),
    *[("sentence-transformers", "bfloat16")] * has_bf16(),
    ("CTranslate2", "float32"),
    ("CTranslate2", "int8"),
]


def run_torna(bench: Bench, pairs: list[inputs.Pair]) -> Timed:
    similarity = {"kind": "similarity", "input": "pairs", "model": MODEL}
    return bench.run({"pairs": inputs.read_stage(bench, "pairs", pairs), "cosines": similarity})


def largest_gap(cosines: list[float], reference: list[float]) -> float:
    return max(abs(a - b) for a, b in zip(cosines, reference, strict=True))


def measure(bench: Bench) -> Iterator[Row]:
    name, words = ("cat-arn", range(10, 41)) if bench.large else ("spa-arg", range(1, 11))
    first, second, *pairs = inputs.distinct_pairs(bench, name, words)[: bench.amount(400, 200) + 2]
    # torna composes accents, and LaBSE's own tokeniser takes a word with a decomposed one as unknown.
    pairs = [(normalize("NFC", source), normalize("NFC", target)) for source, target in pairs]
    # The first run fetches the model and warms the page cache; the second times the loading.
    run_torna(bench, [first])
    loading = run_torna(bench, [second]).stage("cosines")["seconds"]
    ours = run_torna(bench, pairs)
    seconds = ours.stage("cosines")["seconds"] - loading
    cosines = list(map(float, inputs.read_lines(bench.result("cosines.scores"))))

    converted = PERSISTENT_DIRECTORY / "labse-ctranslate2"
    if not (converted / "model.bin").exists():
        bench.time(
            "ct2-transformers-converter", "--model", MODEL, "--output_dir", converted, "--force"
        )
    peers, notes, reference = [], [], None
    for library, precision in PEERS:
        answer, megabytes = bench.peer(
            "encoders",
            library=library,
            precision=precision,
            model=MODEL,
            converted=converted,
            pairs=pairs,
        )
        reference = reference or answer["cosines"]
        figure = Figure(f"{library} {precision}", 2 * len(pairs) / answer["seconds"], megabytes)
        gap = largest_gap(answer["cosines"], reference)
        if gap <= TOLERANCE:
            peers.append(figure)
        else:
            notes.append(
                f"{figure.name} ({figure.value:.0f}/s) is off by {gap:.3f} and does not count"
            )

    gap = largest_gap(cosines, reference or [])
    require(gap <= TOLERANCE, f"torna's cosines are off by {gap:.4f}")
    notes.append(f"torna is off by {gap:.4f}, and takes {loading:.1f} s to load")
    size = f"{len(pairs)} {'long' if bench.large else 'short'} pairs"
    figure = Figure("torna", 2 * len(pairs) / seconds, ours.megabytes)
    yield Row("`similarity`, LaBSE", size, figure, peers, 2, "sentences/s", notes)
