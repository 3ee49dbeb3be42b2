"""Runs `spmd bench` and the same cases with MPI, in interleaved rounds."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from libraries import Mode, Mpi, OverMpi, Spmd
from placement import LEAST_BATCHES, Batch, Placements
from processes import BenchError, Command, Word, run, say

T = TypeVar("T")
# The batches of one run of a program, by case.
Run = dict[str, list[Batch]]

# These try to supply the batches that a placement lacks.
_FURTHER_RUNS = 3
# The cases that are not among those of `spmd bench`, and the operations in a batch of each.
PROGRAMS = {
    "solver": 4,
    "transpose": 4,
    "step/8B": 400,
    "step/3KiB": 400,
    "exchange": 4000,
    "scope": 4000,
    "halo/walls": 100,
    "halo/periodic": 20,
    "turn/slabs": 4,
    "turn/pencils": 4,
}
# Ends the name of a case that is timed at the worst offset of its buffer in a page.
_SWEPT = "@worst"


@dataclass
class Entrant:
    """One library, started in one way."""

    library: Spmd | Mpi
    mode: Mode
    ranks: int
    # A baseline's `spmd bench` may lack cases, so both builds then run them in our scale program.
    has_baseline: bool
    runs: list[Run] = field(default_factory=list)

    def batches(self, case: str | None = None) -> list[Batch]:
        """Those of one case, or of all."""
        return [
            b for run in self.runs for c, some in run.items() if case in (c, None) for b in some
        ]

    def measure(self, iterations: dict[str, int], filters: Sequence[str] = ()) -> dict[str, int]:
        """Runs the cases of `iterations`, or else of `filters`, and returns their iterations."""
        program: list[Word]
        are_programs = bool(iterations.keys() & PROGRAMS)
        if isinstance(self.library, Mpi):
            source = "programs" if are_programs else "cases"
            program = [self.library.program(source), *arguments(iterations)]
        elif are_programs or (self.has_baseline and iterations):
            program = [self.library.scale_program(), "programs", *arguments(iterations)]
        else:
            program = [self.library.executable, "bench", "--json", "--", *(iterations or filters)]
        ran, batches = run_cases(self.library.launch(self.mode, self.ranks, program), self.ranks)
        if iterations and ran != iterations:
            raise BenchError(f"{self.library.name} ran {ran}, not {iterations}")
        self.runs.append(batches)
        return ran


@dataclass
class Comparison:
    """Ours and its rivals in one mode, at one number of ranks."""

    ours: Entrant
    rivals: list[Entrant]
    cases: list[str]
    placements: Placements

    @property
    def is_swept(self) -> bool:
        return self.cases[0].endswith(_SWEPT)

    @property
    def title(self) -> str:
        what = {"processes": "Processes", "threads": "Threads", "tcp": "TCP"}[self.ours.mode]
        if isinstance(self.ours.library, OverMpi):
            what = f"{self.ours.library.mpi.name}, {'TCP' if what == 'TCP' else 'shared memory'}"
        return f"{what}, {self.ours.ranks} ranks{', worst offsets' if self.is_swept else ''}"


class _Contest:
    """All that runs at one number of ranks. Our processes and threads meet the same runs of MPI."""

    def __init__(
        self, libraries: Sequence[Spmd | Mpi], modes: Sequence[Mode], ranks: int, filters: list[str]
    ) -> None:
        self.ranks, self._filters = ranks, filters
        # Operations in a batch, by case. Our first run sets them, and all others must follow.
        self._iterations = {name: PROGRAMS[name] for name in filters if name in PROGRAMS}
        self._has_baseline = sum(isinstance(each, Spmd) for each in libraries) > 1
        self._entrants: dict[tuple[str, Mode], Entrant] = {}
        self._fields = [[self._entrant(each, mode) for each in libraries] for mode in modes]

    def _entrant(self, library: Spmd | Mpi, mode: Mode) -> Entrant:
        if isinstance(library, Mpi) and mode == "threads":
            mode = "processes"
        entrant = Entrant(library, mode, self.ranks, self._has_baseline)
        return self._entrants.setdefault((library.name, mode), entrant)

    def round(self, number: int) -> None:
        for entrant in rotated(list(self._entrants.values()), number):
            self._iterations = entrant.measure(self._iterations, self._filters)

    def fill_gaps(self) -> None:
        """Runs again whichever cases a library has too seldom run in one of the placements."""
        placements = self._placements()
        for entrant in self._entrants.values():
            lacking = {}
            for case, iterations in self._iterations.items():
                seen = [placements.of(batch) for batch in entrant.batches(case)]
                if min(map(seen.count, placements.names)) < LEAST_BATCHES:
                    lacking[case] = iterations
            if lacking:
                entrant.measure(lacking)

    def comparisons(self) -> list[Comparison]:
        """The swept cases repeat others, so they get means of their own."""
        swept = [case for case in self._iterations if case.endswith(_SWEPT)]
        usual = [case for case in self._iterations if case not in swept]
        placements = self._placements()
        return [
            Comparison(ours, rivals, cases, placements)
            for ours, *rivals in self._fields
            for cases in (usual, swept)
            if cases
        ]

    def _placements(self) -> Placements:
        return Placements(b for entrant in self._entrants.values() for b in entrant.batches())


def arguments(iterations: Mapping[str, int]) -> list[Word]:
    return [word for case, count in iterations.items() for word in (case, str(count))]


def run_cases(command: Command, ranks: int) -> tuple[dict[str, int], Run]:
    """The iterations and the batches of each case that `command` reports."""
    output = run(command).output
    reports = [json.loads(line) for line in output.splitlines() if line.startswith('{"ranks"')]
    # Under the wrong launcher, a program runs as many worlds of one rank, very fast.
    if [report["ranks"] for report in reports] != [ranks]:
        raise BenchError(f"this was not one world of {ranks} ranks:\n  {command}\n{output}")
    cases = reports[0]["cases"]
    if not all("batches" in case for case in cases):
        raise BenchError(f"this build is too old to time a cache line:\n  {command}")
    batches = {
        case["name"]: [Batch(each["seconds"], *each["line_seconds"]) for each in case["batches"]]
        for case in cases
    }
    return {case["name"]: case["iterations"] for case in cases}, batches


def rotated(items: Sequence[T], by: int) -> list[T]:
    """The order for one round, so that no library is always first."""
    by %= len(items)
    return [*items[by:], *items[:by]]


def needs_two_ranks(case_filter: str) -> bool:
    operation = case_filter.strip().lower().replace("_", "-").partition("/")[0]
    is_swept = case_filter.strip().lower().endswith("worst")
    return is_swept or operation in ("ping-pong", "burst", "exchange", "scope")


def compare(
    libraries: Sequence[Spmd | Mpi],
    modes: Sequence[Mode],
    sizes: Sequence[int],
    filters: Sequence[str],
    rounds: int,
) -> list[Comparison]:
    """`libraries` begins with ours. The comparisons come in the order of `modes`."""
    contests = []
    for ranks in sizes:
        usable = [each for each in filters if ranks == 2 or not needs_two_ranks(each)]
        if filters and not usable:
            continue
        # MPICH spins while it waits, so with more ranks than cores it measures the scheduler.
        entering = [e for e in libraries if ranks == 2 or isinstance(e, Spmd) or e.is_open_mpi]
        contests.append(_Contest(entering, modes, ranks, usable))
    if not contests:
        raise BenchError("these cases need exactly 2 ranks")

    start = time.monotonic()
    for number in range(rounds):
        for contest in contests:
            elapsed = time.monotonic() - start
            say(f"{elapsed:4.0f} s  round {number + 1} of {rounds}: {contest.ranks} ranks")
            contest.round(number)
    for contest in contests * _FURTHER_RUNS:
        contest.fill_gaps()
    say(f"{time.monotonic() - start:4.0f} s  done")
    comparisons = [comparison for contest in contests for comparison in contest.comparisons()]
    return sorted(comparisons, key=lambda comparison: modes.index(comparison.ours.mode))
