"""Times torna's noisy-channel beam search in PyTorch, once the models are loaded.

The direct model and the language model step a batch of beams with cached keys and values. The
channel model scores all of one sentence's candidates in one pass, which needs no padding.
"""

import math
import time
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from transformer import EOS, Transformer, padded

from .job import Json, by_length, encode, length_limit, serve, vocabulary
from .stepper import Stepper

FIRST_WORD = 4
BATCH = 16


@dataclass
class Hypothesis:
    sentence: int
    # Its row in the step before.
    parent: int = 0
    tokens: list[int] = field(default_factory=lambda: [EOS])
    direct: float = 0.0
    channel: float = 0.0
    lm: float = 0.0


class Search:
    def __init__(self, job: Json, models: list[Transformer], sources: list[list[int]]) -> None:
        self.job, self.sources = job, sources
        direct, self.channel, lm = models
        source = padded([[*tokens, EOS] for tokens in sources])
        self.steppers = [Stepper(direct, source), Stepper(lm, source)]

    def rank(self, of: Hypothesis) -> float:
        length, source_length = len(of.tokens) - 1, len(self.sources[of.sentence]) + 1
        others = self.job["channel_weight"] * of.channel + self.job["lm_weight"] * of.lm
        return float((of.direct + length / source_length * others) / length ** self.job["lenpen"])

    def propose(self, live: list[Hypothesis], position: int) -> list[Hypothesis]:
        last, parents, sentences = torch.tensor(
            [(row.tokens[-1], row.parent, row.sentence) for row in live]
        ).T
        direct, lm = (stepper.step(last, parents, sentences, position) for stepper in self.steppers)
        direct[
            :, [token for token in range(FIRST_WORD) if token != EOS or position == 0]
        ] = -math.inf
        for index, row in enumerate(live):
            if position >= length_limit(self.job, self.sources[row.sentence]):
                direct[index, FIRST_WORD:] = -math.inf
        scores, tokens = direct.topk(self.job["candidates"])
        rows = zip(
            live, tokens.tolist(), scores.tolist(), lm.gather(1, tokens).tolist(), strict=True
        )
        return [
            Hypothesis(
                row.sentence, index, [*row.tokens, token], row.direct + d, row.channel, row.lm + m
            )
            for index, (row, *options) in enumerate(rows)
            for token, d, m in zip(*options, strict=True)
            if d > -math.inf
        ]

    def score_channel(self, candidates: list[Hypothesis], source: list[int]) -> None:
        prefixes = torch.tensor([[*candidate.tokens[1:], EOS] for candidate in candidates])
        shifted = torch.tensor([EOS, *source[:-1]]).expand(len(candidates), -1)
        logits = self.channel(prefixes, shifted).flatten(0, 1).float()
        losses = cross_entropy(logits, torch.tensor(source * len(candidates)), reduction="none")
        totals = losses.view(len(candidates), -1).sum(1).tolist()
        for candidate, loss in zip(candidates, totals, strict=True):
            candidate.channel = -loss

    def best(self) -> list[list[int]]:
        beam, position = self.job["beam"], 0
        live = [Hypothesis(sentence) for sentence in range(len(self.sources))]
        ended: list[list[Hypothesis]] = [[] for _ in self.sources]
        while live:
            candidates, live = self.propose(live, position), []
            for sentence, group in groupby(candidates, lambda candidate: candidate.sentence):
                rivals = list(group)
                # An end mark keeps its parent's channel score.
                if longer := [rival for rival in rivals if rival.tokens[-1] != EOS]:
                    self.score_channel(longer, self.sources[sentence])
                rivals.sort(key=self.rank, reverse=True)
                ended[sentence] += [rival for rival in rivals[:beam] if rival.tokens[-1] == EOS]
                if len(ended[sentence]) < beam:
                    live += sorted(longer, key=self.rank, reverse=True)[:beam]
            position += 1
        return [max(finished[:beam], key=self.rank).tokens[1:-1] for finished in ended]


def translate(job: Json) -> Json:
    torch.set_num_threads(job["threads"])
    vocab, precision = vocabulary(job["direct"]), getattr(torch, job["precision"])
    directories = [Path(job[name]) for name in ("direct", "channel", "lm")]
    models = [Transformer.load(directory).to(precision).eval() for directory in directories]
    start = time.perf_counter()
    sources = encode(vocab, job["lines"])
    best: dict[int, list[int]] = {}
    with torch.inference_mode():
        for batch in by_length(sources, BATCH):
            search = Search(job, models, [sources[index] for index in batch])
            best.update(zip(batch, search.best(), strict=True))
    outputs = vocab.decode_batch([best[index] for index in range(len(sources))])
    tokens = sum(len(found) + 1 for found in best.values())
    return {"tokens_per_second": tokens / (time.perf_counter() - start), "outputs": outputs}


serve(translate)
