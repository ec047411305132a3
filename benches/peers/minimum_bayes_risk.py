"""Minimum Bayes risk decoding with `fastchrf` or `mbrs`, timed without imports or file reading."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import MagicMock

from .job import Json, serve

Selector = Callable[[list[list[str]]], list[str]]
NEURAL_METRICS = ["bertscore", "bleurt", "comet", "cometkiwi", "metricx", "xcomet"]


def build_fastchrf_selector(job: Json) -> Selector:
    os.environ["RAYON_NUM_THREADS"] = str(job["threads"])
    import fastchrf
    import numpy

    def select_hypotheses(lines: list[list[str]]) -> list[str]:
        means = numpy.array(fastchrf.pairwise_chrf(lines, lines)).mean(axis=2)
        return [texts[index] for texts, index in zip(lines, means.argmax(axis=1), strict=True)]

    return select_hypotheses


def build_mbrs_selector(job: Json) -> Selector:
    # `mbrs` imports every metric, and the neural ones need an environment of their own.
    sys.modules.update({f"mbrs.metrics.{name}": MagicMock() for name in NEURAL_METRICS})
    from mbrs.decoders import DecoderMBR
    from mbrs.metrics import MetricBLEU, MetricChrF

    metric_class = {"chrf": MetricChrF, "bleu": MetricBLEU}[job["metric"]]
    metric = metric_class(metric_class.Config(num_workers=job["threads"]))
    decoder = DecoderMBR(DecoderMBR.Config(), metric)
    return lambda lines: [decoder.decode(texts, texts).sentence[0] for texts in lines]


def run_job(job: Json) -> Json:
    builders = {"fastchrf": build_fastchrf_selector, "mbrs": build_mbrs_selector}
    select_hypotheses = builders[job["package"]](job)
    entries = map(json.loads, Path(job["nbest"]).read_bytes().splitlines()[: job["line_count"]])
    lines = [[hypothesis["text"] for hypothesis in entry["hypotheses"]] for entry in entries]
    start_time = time.perf_counter()
    winners = select_hypotheses(lines)
    return {"seconds": time.perf_counter() - start_time, "winners": winners}


if __name__ == "__main__":
    serve(run_job)
