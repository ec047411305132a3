"""Writes the quickstart's sample: synthetic sentences in two invented languages.

Run `python3 pipelines/sample/generate.py` to write the same files again.
"""

import random
from pathlib import Path

Pair = tuple[str, str]
# A phrase's words in the source language and in the target language.
Phrase = tuple[list[str], list[str]]

# Each class maps a source stem to a target stem. Some are cognates, as between close languages.
NOUNS = {
    "mir": "myr", "tal": "tal", "ben": "vin", "kor": "gur", "sul": "sul", "dam": "tam",
    "pel": "fil", "rin": "rin", "lok": "nesh", "vat": "hod", "nub": "zek", "fen": "wab",
}  # fmt: skip
VERBS = {
    "kant": "gant", "mand": "mand", "port": "furt", "salt": "salt",
    "bist": "yelm", "turn": "drosk", "lemb": "limb", "pask": "hurv",
}  # fmt: skip
ADJECTIVES = {"bel": "vil", "gran": "gran", "nov": "nuv", "sek": "zim", "dur": "osk", "lis": "lis"}
PREPOSITIONS = {"kon": "med", "en": "in", "por": "fur"}
ADVERBS = {"oi": "idag", "bon": "gut", "ja": "ja"}
CONJUNCTIONS = {"e": "og", "ma": "men"}


class Grammar:
    """Draws sentences. The target changes the endings and puts adjectives before their nouns."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.seen: set[Pair] = set()

    def generator(self, probability: float) -> bool:
        return self.random.random() < probability

    def below(self, limit: int) -> int:
        # Only `random()` is promised to give the same numbers in every Python release.
        return int(self.random.random() * limit)

    def word(self, stems: dict[str, str], endings: Pair = ("", "")) -> Phrase:
        source, target = list(stems.items())[self.below(len(stems))]
        return [source + endings[0]], [target + endings[1]]

    def noun_phrase(self, plural: bool) -> Phrase:
        article = (["las"], ["di"]) if plural else (["la"], ["da"])
        noun = self.word(NOUNS, ("as", "en") if plural else ("a", "u"))
        adjective = self.word(ADJECTIVES, ("i", "e")) if self.generator(0.35) else ([], [])
        return article[0] + noun[0] + adjective[0], article[1] + adjective[1] + noun[1]

    def clause(self) -> list[Phrase]:
        plural = self.generator(0.4)
        parts = [
            self.noun_phrase(plural),
            self.word(VERBS, ("on", "ar") if plural else ("o", "it")),
        ]
        if self.generator(0.7):
            if self.generator(0.3):
                parts.append(self.word(PREPOSITIONS))
            parts.append(self.noun_phrase(self.generator(0.4)))
        if self.generator(0.2):
            parts.append(self.word(ADVERBS))
        return parts

    def sentence(self, clauses: int) -> Pair:
        """A sentence that has not been drawn before, so that no two files share one."""
        while True:
            parts = self.clause()
            for _ in range(clauses - 1):
                parts += [self.word(CONJUNCTIONS), *self.clause()]
            source, target = (" ".join(w for part in parts for w in part[side]) for side in (0, 1))
            pair = (source + ".", target + ".")
            if pair not in self.seen:
                self.seen.add(pair)
                return pair

    def sentences(self, count: int, share_long: float) -> list[Pair]:
        return [self.sentence(2 if self.generator(share_long) else 1) for _ in range(count)]


def add_noise(grammar: Grammar, pairs: list[Pair], test: list[Pair]) -> None:
    """Scatters what a crawled corpus has: work for `dedup` and for each rule of `ratio_filter`."""
    noise = [pairs[grammar.below(len(pairs))] for _ in range(80)] + test[:5]
    for source, target in grammar.sentences(12, 0):
        noise.append((f"{source} {grammar.below(2**50):048x}", target))
    for source, _ in grammar.sentences(6, 0):
        noise.append((source, ""))
    for source, target in grammar.sentences(10, 1):
        noise.append((source.replace(" ", "")[:38], target.replace(" ", "")[:38]))
    for _ in range(15):
        noise.append((grammar.sentence(3)[0], grammar.word(ADVERBS)[1][0] + "."))
    for _ in range(6):
        noise.append(("o e o", grammar.sentence(2)[1][:44]))
    noise += [grammar.sentence(30) for _ in range(3)]
    for pair in noise:
        pairs.insert(grammar.below(len(pairs)), pair)


def write(name: str, lines: list[str]) -> None:
    Path(__file__).with_name(name).write_bytes("".join(f"{line}\n" for line in lines).encode())


def main() -> None:
    grammar = Grammar(seed=1)
    # The training pairs are mostly short and the test's are not, so long back-translations help.
    corpora = {
        "test": grammar.sentences(100, share_long=0.5),
        "dev": grammar.sentences(60, share_long=0.5),
        "train": grammar.sentences(1600, share_long=0.15),
    }
    add_noise(grammar, corpora["train"], corpora["test"])
    for name, pairs in corpora.items():
        write(f"{name}.src", [source for source, _ in pairs])
        write(f"{name}.tgt", [target for _, target in pairs])
    write("mono.tgt", [target for _, target in grammar.sentences(1000, share_long=0.5)])


if __name__ == "__main__":
    main()
