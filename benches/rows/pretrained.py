"""Published models: t5-small against CTranslate2 and transformers, and NLLB-600M's memory."""

from collections.abc import Iterator

from .. import inputs
from ..decoding import PRECISIONS
from ..harness import SCRATCH, Bench, Json, has_bf16, require
from ..table import Figure, Row

T5_NAME = "google-t5/t5-small"
T5_PREFIX = "translate English to German: "
T5 = {"kind": "pretrained", "model": T5_NAME, "source_prefix": T5_PREFIX}
BEAM = 4
EXPORTS = ("transformers", "ctranslate2")


def read_multi30k(bench: Bench, part: str) -> list[inputs.Pair]:
    sides = (inputs.lines(bench, f"multi30k/{part}.{code}.gz") for code in ("en", "de"))
    return list(zip(*sides, strict=True))


def measure_translation(bench: Bench) -> Iterator[Row]:
    lines = [source for source, _ in read_multi30k(bench, "val")[: bench.amount(100, 500)]]
    stages: Json = {
        "model": T5,
        "text": {"kind": "read", "text": bench.write("text", lines)},
        "exported": {"kind": "export", "model": "model", "format": "ctranslate2"},
        "output": {"kind": "translate", "model": "model", "input": "text", "beam": BEAM},
    }
    bench.run(stages, "exported")
    job = {"model": bench.result("exported"), "tokenizer": T5_NAME, "beam": BEAM}
    for precision, peer_precision in PRECISIONS.items():
        stages["output"]["precision"] = precision
        run = bench.run(stages, "output")
        ours = Figure("torna", run.stage("output")["metrics"]["tokens_per_second"], run.megabytes)
        prefixed = [T5_PREFIX + line for line in lines]
        answer, megabytes = bench.peer("published", precision=peer_precision, lines=prefixed, **job)
        theirs = Figure(f"CTranslate2 {peer_precision}", answer["tokens_per_second"], megabytes)
        work = f"`translate`, beam {BEAM}, t5-small, `{precision}`"
        yield Row(work, f"{len(lines)} lines", ours, [theirs], 2, "tokens/s")


def measure_agreement(bench: Bench) -> Iterator[Row]:
    """In fp32: beam search against transformers on the hub's model, and greedy search against both exports."""
    if bench.large:
        return
    lines = [source for source, _ in read_multi30k(bench, "test")[: bench.amount(1000, 1000)]]
    stages: Json = {"model": T5, "text": {"kind": "read", "text": bench.write("text", lines)}}
    search = {"kind": "translate", "model": "model", "input": "text", "precision": "fp32"}
    stages |= {f"beam{beam}": search | {"beam": beam} for beam in (1, BEAM)}
    stages |= {name: {"kind": "export", "model": "model", "format": name} for name in EXPORTS}
    megabytes = bench.run(stages).megabytes
    cases = [("transformers", T5_NAME, BEAM)]
    cases += [(f"its export to {name}", str(bench.result(name)), 1) for name in EXPORTS]
    for label, model, beam in cases:
        prefixed = [T5_PREFIX + line for line in lines]
        answer, _ = bench.peer("published", generate=prefixed, model=model, beam=beam)
        pairs = zip(inputs.read_lines(bench.result(f"beam{beam}")), answer["outputs"], strict=True)
        percentage = 100 * sum(ours == theirs for ours, theirs in pairs) / len(lines)
        yield Row(
            f"t5-small, beam {beam}, against {label}",
            f"{len(lines):,} lines",
            Figure("torna", percentage, megabytes),
            [],
            ("99%", percentage >= 99),
            "% equal",
        )


def measure_fine_tuning(bench: Bench) -> Iterator[Row]:
    pairs, steps = read_multi30k(bench, "train")[:2000], bench.amount(6, 4)
    max_tokens = 2048 if bench.large else 1024
    stages: Json = {"model": T5, "corpus": inputs.read_stage(bench, "corpus", pairs)}
    settings = {"max_tokens": max_tokens, "steps": 2 * steps}
    run = bench.run(
        stages | {"tuned": {"kind": "train", "init": "model", "input": "corpus", **settings}}
    )
    ours = Figure("torna", run.stage("tuned")["metrics"]["tokens_per_second"], run.megabytes)
    peers = []
    for precision in ["fp32", "bf16"] if has_bf16() else ["fp32"]:
        answer, megabytes = bench.peer(
            "published",
            model=T5_NAME,
            pairs=[(T5_PREFIX + source, target) for source, target in pairs],
            precision=precision,
            steps=steps,
            max_tokens=max_tokens,
        )
        peers.append(Figure(f"transformers {precision}", answer["tokens_per_second"], megabytes))
    yield Row("`train`, t5-small", f"batches of {max_tokens:,}", ours, peers, 2, "tokens/s")


def measure_memory(bench: Bench) -> Iterator[Row]:
    if bench.large:
        return
    directory = SCRATCH / "nllb"
    bench.peer("published", random_model=directory)
    pairs = read_multi30k(bench, "train")[:200]
    stages: Json = {
        "model": {"kind": "pretrained", "model": str(directory)},
        "corpus": inputs.read_stage(bench, "corpus", pairs),
        "text": inputs.read_stage(bench, "text", pairs[:8]),
        "translate": {"kind": "translate", "model": "model", "input": "text.source"},
        "train": {"kind": "train", "init": "model", "input": "corpus", "steps": 2, "lora": {}},
    }
    stages["translate"]["max_length_ratio"] = 0
    count = bench.run(stages, "model").stage("model")["metrics"]["parameters"]
    require(count > 600e6, f"the model has only {count} parameters")
    for name, work, limit in [("translate", "`translate`", 3), ("train", "`train`, `lora`", 8)]:
        megabytes = bench.run(stages, name).megabytes
        figure = Figure("torna", megabytes / 1024, megabytes)
        target = (f"{limit} GB", figure.value <= limit)
        yield Row(work, "NLLB-600M's shape, random weights", figure, [], target, "GB")
