"""Runs `spmd bench` and the same cases with MPI, in interleaved rounds."""

import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from libraries import OURS, Mode, Mpi, Spmd
from processes import BenchError, Command, Word, run, say

T = TypeVar("T")


@dataclass
class Comparison:
    """The times of every library in one mode, at one number of ranks."""

    mode: Mode
    ranks: int
    libraries: list[Spmd | Mpi]
    # Operations in a batch, by case. Our first run sets them, and all others must follow.
    iterations: dict[str, int] = field(default_factory=dict)
    # By library, then by case: one time for each round.
    seconds: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        what = "Threads against shared memory" if self.mode == "threads" else "TCP on loopback"
        return f"{what}, {self.ranks} ranks"

    @property
    def open_mpis(self) -> list[str]:
        return [each.name for each in self.libraries if isinstance(each, Mpi) and each.is_open_mpi]

    def median(self, library: str, case: str) -> float:
        return statistics.median(self.seconds[library][case])

    def ratios(self, case: str, rivals: Sequence[str]) -> list[float]:
        """Our time over that of the rival with the lowest median, round by round."""
        rival = min(rivals, key=lambda library: self.median(library, case))
        pairs = zip(self.seconds[OURS][case], self.seconds[rival][case], strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def median_ratios(self, rivals: Sequence[str]) -> dict[str, float]:
        return {case: statistics.median(self.ratios(case, rivals)) for case in self.iterations}

    def measure(self, library: Spmd | Mpi, filters: Sequence[str]) -> None:
        program: list[Word]
        if isinstance(library, Spmd):
            program = [library.executable, "bench", "--json", "--", *(self.iterations or filters)]
        else:
            program = [library.program("cases"), *c_arguments(self.iterations)]
        iterations, seconds = run_cases(library.launch(self.mode, self.ranks, program), self.ranks)
        self.iterations = self.iterations or iterations
        if iterations != self.iterations:
            raise BenchError(f"{library.name} ran {iterations}, not {self.iterations}")
        for case, value in seconds.items():
            self.seconds.setdefault(library.name, {}).setdefault(case, []).append(value)


def c_arguments(iterations: dict[str, int]) -> list[Word]:
    return [word for case, count in iterations.items() for word in (case, str(count))]


def run_cases(command: Command, ranks: int) -> tuple[dict[str, int], dict[str, float]]:
    """The iterations and the seconds of each case that `command` reports."""
    output = run(command).output
    reports = [json.loads(line) for line in output.splitlines() if line.startswith('{"ranks"')]
    # Under the wrong launcher, a program runs as many worlds of one rank, very fast.
    if [report["ranks"] for report in reports] != [ranks]:
        raise BenchError(f"this was not one world of {ranks} ranks:\n  {command}\n{output}")
    cases = reports[0]["cases"]
    return {c["name"]: c["iterations"] for c in cases}, {c["name"]: c["seconds"] for c in cases}


def rotated(items: Sequence[T], by: int) -> list[T]:
    """The order for one round, so that no library is always first."""
    by %= len(items)
    return [*items[by:], *items[:by]]


def needs_two_ranks(case_filter: str) -> bool:
    operation = case_filter.strip().lower().replace("_", "-").partition("/")[0]
    return operation in ("ping-pong", "burst")


def compare(
    libraries: Sequence[Spmd | Mpi],
    modes: Sequence[Mode],
    sizes: Sequence[int],
    filters: Sequence[str],
    rounds: int,
) -> list[Comparison]:
    """`libraries` begins with ours."""
    plan = []
    for ranks in sizes:
        usable = [each for each in filters if ranks == 2 or not needs_two_ranks(each)]
        if filters and not usable:
            continue
        # MPICH spins while it waits, so with more ranks than cores it measures the scheduler.
        entrants = [e for e in libraries if ranks == 2 or isinstance(e, Spmd) or e.is_open_mpi]
        plan += [(Comparison(mode, ranks, entrants), usable) for mode in modes]
    if not plan:
        raise BenchError("ping-pong and burst need exactly 2 ranks")

    start = time.monotonic()
    for number in range(rounds):
        for comparison, usable in plan:
            elapsed = time.monotonic() - start
            say(f"{elapsed:4.0f} s  round {number + 1} of {rounds}: {comparison.title}")
            for library in rotated(comparison.libraries, number):
                comparison.measure(library, usable)
    return [comparison for comparison, _ in plan]
