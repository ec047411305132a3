"""Prints each line's winner and its mean sentence score by sacreBLEU, for an n-best list."""

import json
import sys
from pathlib import Path
from statistics import fmean

from sacrebleu.metrics import BLEU, CHRF


def select_hypothesis(metric: BLEU | CHRF, texts: list[str]) -> tuple[str, str]:
    means = [fmean(metric.sentence_score(text, [other]).score for other in texts) for text in texts]
    index = next(index for index, mean in enumerate(means) if mean >= max(means) - 1e-9)
    return texts[index], f"{means[index]:.4f}"


def main() -> None:
    path, tokenization = sys.argv[1:]
    entries = map(json.loads, Path(path).read_bytes().splitlines())
    lines = [[hypothesis["text"] for hypothesis in entry["hypotheses"]] for entry in entries]
    metrics: dict[str, BLEU | CHRF] = {
        "chrf": CHRF(),
        "bleu": BLEU(tokenize=tokenization, effective_order=True),
        "chrfpp": CHRF(word_order=2),
    }
    winners = {
        name: [select_hypothesis(metric, texts) for texts in lines]
        for name, metric in metrics.items()
    }
    print(json.dumps(winners))


main()
