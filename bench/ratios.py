"""Our time over a rival's, always between batches of the same placement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, median

from compare import Comparison, Entrant
from libraries import Mpi, OverMpi
from placement import LEAST_BATCHES

STOCK, BEST = "stock Open MPI", "the better of stock and tuned"
DIRECT = "its direct use"


@dataclass(frozen=True)
class Ratio:
    """One case's ratio in each placement in which both sides were measured."""

    by_placement: dict[str, float]
    # Whether every library was measured in every placement of the run.
    complete: bool

    @property
    def mean(self) -> float:
        return geometric_mean(self.by_placement.values())


def rivals(comparison: Comparison) -> dict[str, list[Entrant]]:
    """What ours is held against, by label. The fastest of a list counts."""
    if isinstance(comparison.ours.library, OverMpi):
        return {DIRECT: comparison.rivals}
    groups: dict[str, list[Entrant]] = {STOCK: [], BEST: []}
    for entrant in comparison.rivals:
        library = entrant.library
        if isinstance(library, Mpi) and library.is_open_mpi:
            groups[BEST].append(entrant)
            groups[STOCK] += [] if library.tuned else [entrant]
        else:
            groups[library.name] = [entrant]
    if groups[BEST] == groups[STOCK]:
        del groups[BEST]
    return {label: group for label, group in groups.items() if group}


def seconds(comparison: Comparison, entrant: Entrant, case: str, placement: str) -> float | None:
    """The median of the entrant's batches in that placement, if there are enough."""
    times = [b.seconds for b in entrant.batches(case) if comparison.placements.of(b) == placement]
    return median(times) if len(times) >= LEAST_BATCHES else None


def ratios(comparison: Comparison, group: Sequence[Entrant]) -> dict[str, Ratio]:
    """By case, without those in which the two sides had no placement in common."""
    found = {}
    for case in comparison.cases:
        by_placement, complete = {}, True
        for placement in comparison.placements.names:
            ours, *theirs = (
                seconds(comparison, entrant, case, placement)
                for entrant in (comparison.ours, *group)
            )
            complete = complete and None not in (ours, *theirs)
            if ours and any(theirs):
                by_placement[placement] = ours / min(filter(None, theirs))
        if by_placement:
            found[case] = Ratio(by_placement, complete)
    return found


def means_by_round(comparison: Comparison, group: Sequence[Entrant], rounds: int) -> list[float]:
    """The geometric mean over the cases as each round alone gives it, which shows the noise."""
    means = []
    for number in range(rounds):
        ours, *theirs = (replace(e, runs=[e.runs[number]]) for e in (comparison.ours, *group))
        if found := ratios(replace(comparison, ours=ours), theirs):
            means.append(geometric_mean(ratio.mean for ratio in found.values()))
    return means
