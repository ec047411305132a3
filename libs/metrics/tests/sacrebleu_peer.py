"""Scores files with the real sacreBLEU, for the test beside this file.

Reads a JSON request on stdin and prints the corpus score, each line's score and the signature.
"""

import json
import sys
from pathlib import Path
from typing import Any

import sentencepiece
from sacrebleu.metrics import BLEU, CHRF, TER


def read_lines(path: str) -> list[str]:
    """Reads a file as sacreBLEU's command line does."""
    lines = Path(path).read_bytes().decode().split("\n")[:-1]
    return [line.rstrip() for line in lines]


def build_metric(name: str, settings: dict[str, Any]) -> Any:
    """Takes torna's names for the options, which are those of sacreBLEU's flags."""
    options = {key.removeprefix(f"{name}_"): value for key, value in settings.items()}
    return {"bleu": BLEU, "chrf": CHRF, "ter": TER}[name](**options)


def main() -> None:
    request = json.load(sys.stdin)
    metric = build_metric(request["metric"], request["settings"])
    if spm := request["spm"]:
        sentencepiece.SentencePieceTrainer.train(**spm, minloglevel=2)
        model = sentencepiece.SentencePieceProcessor(model_file=spm["model_prefix"] + ".model")
        # What its `flores101` tokeniser does, with a model that needs no download.
        metric.tokenizer = lambda line: " ".join(model.encode(line, out_type=str))

    hypotheses, *references = map(read_lines, request["files"])
    # Its per-line statistics give both kinds of score from one pass over the text.
    rows = metric._extract_corpus_statistics(hypotheses, references)
    response = {
        "corpus": metric._aggregate_and_compute(rows).score,
        "lines": [metric._aggregate_and_compute([row]).score for row in rows],
        "signature": str(metric.get_signature()),
    }
    json.dump(response, sys.stdout)


if __name__ == "__main__":
    main()
