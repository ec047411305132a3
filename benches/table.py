"""The rows of the benchmark's table, and how they are printed."""

from dataclasses import dataclass, field

HEADER = """\
| work | input | torna | best peer | peer's figure | ratio | target | peak MB, torna / peer | notes |
| --- | --- | ---: | --- | ---: | ---: | --- | ---: | --- |"""


@dataclass
class Figure:
    """What one program achieved: seconds, or a rate if its row has a unit."""

    name: str
    value: float
    megabytes: float


@dataclass
class Row:
    work: str
    input: str
    torna: Figure
    peers: list[Figure]
    # How many times as fast as the best peer torna should be; with no peer, a limit and its verdict.
    target: float | tuple[str, bool]
    unit: str = "s"
    notes: list[str] = field(default_factory=list)

    def speed(self, figure: Figure) -> float:
        return 1 / figure.value if self.unit == "s" else figure.value

    def show(self, figure: Figure) -> str:
        number = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
        return f"{number} {self.unit}"

    def format_markdown(self) -> str:
        notes, memory = self.notes, f"{self.torna.megabytes:.0f}"
        if isinstance(self.target, tuple):
            comparison, (target, met) = ["", "", ""], self.target
        else:
            best, *others = sorted(self.peers, key=self.speed, reverse=True)
            ratio = self.speed(self.torna) / self.speed(best)
            comparison = [best.name, self.show(best), f"{ratio:.2f}x"]
            target, met = f"{self.target:g}x", ratio >= self.target
            notes = [f"{other.name}: {self.show(other)}" for other in others] + notes
            memory += f" / {best.megabytes:.0f}"
        verdict = f"{target}, {'met' if met else 'missed'}"
        cells = [self.work, self.input, self.show(self.torna), *comparison, verdict, memory]
        return f"| {' | '.join(cells)} | {'; '.join(notes)} |"
