"""Runs torna and its peers in a scratch directory, and times them."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .table import Figure

ROOT = Path(__file__).parent.parent
# What is slow to make and never timed stays here between runs: models, and compiled kernels.
PERSISTENT_DIRECTORY = ROOT / "benches/.work"
SCRATCH = PERSISTENT_DIRECTORY / f"scratch-{os.getpid()}"
CACHE = SCRATCH / "cache"

Json = dict[str, Any]


@dataclass
class Timed:
    seconds: float
    megabytes: float
    stdout: str

    def to_figure(self, name: str = "torna") -> Figure:
        return Figure(name, self.seconds, self.megabytes)

    def stage(self, name: str) -> Json:
        """What `torna run --json` said of a stage."""
        stages: list[Json] = json.loads(self.stdout)["stages"]
        return next(stage for stage in stages if stage["id"] == name)


@dataclass
class Bench:
    torna: Path
    threads: int
    shrink: int
    data: Path = Path()
    large: bool = False
    archs: tuple[str, ...] = ()
    compiled: bool = False
    device: str = "cpu"
    stub_driver: Path | None = None

    def amount(self, small: int, large: int) -> int:
        return max((large if self.large else small) // self.shrink, 1)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        SCRATCH.mkdir(parents=True)
        try:
            yield
        finally:
            remove(SCRATCH)

    def write(self, name: str, lines: Iterable[str]) -> str:
        with (SCRATCH / name).open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for line in lines)
        return str(SCRATCH / name)

    def time(self, *command: object) -> Timed:
        report, words = SCRATCH / "stopwatch", list(map(str, command))
        environment = os.environ | {
            "OMP_NUM_THREADS": str(self.threads),
            "TORCHINDUCTOR_CACHE_DIR": str(PERSISTENT_DIRECTORY / "inductor"),
        }
        # Whoever syncs first would otherwise pay for writing the inputs.
        os.sync()
        ran = subprocess.run(
            [sys.executable, "-S", ROOT / "benches/stopwatch.py", report, *words],
            cwd=SCRATCH,
            env=environment,
            capture_output=True,
            text=True,
        )
        if ran.returncode != 0:
            raise RuntimeError(f"{' '.join(words)} failed:\n{ran.stderr[-4000:]}")
        seconds, megabytes = map(float, report.read_text().split())
        return Timed(seconds, megabytes, ran.stdout)

    def command(self, stages: Json, cache: Path = CACHE, **top: Json) -> list[str]:
        """Writes a spec with these stages and other `top` keys, and says how to run it."""
        spec = self.write("spec.yaml", [json.dumps({**top, "stages": stages}, indent=1)])
        options = ["--device", self.device, "--threads", self.threads, "--cache-dir", cache]
        return list(map(str, [self.torna, "run", spec, "--json", *options]))

    def run(self, stages: Json, *targets: str, cache: Path = CACHE, **top: Json) -> Timed:
        return self.time(*self.command(stages, cache, **top), *targets)

    def run_cold(self, stages: Json, **top: Json) -> Timed:
        """The middle one of three runs, each from an empty cache."""
        runs = []
        for _ in range(3):
            remove(CACHE)
            runs.append(self.run(stages, cache=CACHE, **top))
        return sorted(runs, key=lambda run: run.seconds)[1]

    def result(self, reference: str, cache: Path = CACHE) -> Path:
        """Where a result of the last spec lies."""
        found = self.time(self.torna, "path", "spec.yaml", reference, "--cache-dir", cache)
        return SCRATCH / found.stdout.strip()

    def peer(
        self, program: str, python: object = sys.executable, **job: object
    ) -> tuple[Json, float]:
        """Runs a program of `peers` on a job, and returns its answer and its peak memory."""
        request = self.write("job.json", [json.dumps(job | {"threads": self.threads}, default=str)])
        timed = self.time(python, "-m", f"benches.peers.{program}", request)
        return json.loads(timed.stdout.splitlines()[-1]), timed.megabytes


def remove(directory: Path) -> None:
    # A cache's directories may be read-only.
    for inner, _, _ in os.walk(directory):
        os.chmod(inner, 0o700)
    shutil.rmtree(directory, ignore_errors=True)


def has_bf16() -> bool:
    """Whether the CPU multiplies in bf16. Elsewhere PyTorch imitates it, far slower than fp32."""
    return "bf16" in Path("/proc/cpuinfo").read_text()


def require(condition: bool, problem: str) -> None:
    """Stops a row whose programs did not do the same work."""
    if not condition:
        raise RuntimeError(problem)
