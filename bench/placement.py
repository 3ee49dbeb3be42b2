"""Sorts batches by where the ranks' cores were, which the time of a cache line shows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median, median_low

from processes import BenchError

NEAR, FAR = "near", "far"
# The only placement of a run in which the cores stayed in place, or in which no line was timed.
SOLE = ""
# A median needs this many batches.
LEAST_BATCHES = 3
# A second placement needs this share of the batches. Fewer are taken for disturbed timings.
_LEAST_SHARE = 0.03


def alike(a: float, b: float) -> bool:
    """The rule of line.rs: whether two times of the line belong to one placement."""
    return max(a, b) < 2 * min(a, b)


@dataclass(frozen=True)
class Batch:
    """The time of one operation, and that of the line before and after the batch, where known."""

    seconds: float
    before: float | None
    after: float | None

    @property
    def line(self) -> float | None:
        """The line's time, if the cores stayed in place."""
        steady = self.before and self.after and alike(self.before, self.after)
        return self.before if steady else None


class Placements:
    """The one or two placements that are commonest among the batches of all libraries."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        lines = [batch.line for batch in batches if batch.line]
        # The typical time of the line in each placement. It is empty if no line was timed.
        self.lines: dict[str, float] = {}
        if not lines:
            return
        first = median_low(lines)
        rest = [line for line in lines if not alike(line, first)]
        if len(rest) < _LEAST_SHARE * len(lines):
            self.lines = {SOLE: first}
            return
        second = median_low(rest)
        first = median_low([line for line in lines if alike(line, first)])
        self.lines = {NEAR: min(first, second), FAR: max(first, second)}

    @property
    def names(self) -> list[str]:
        return list(self.lines) or [SOLE]

    def of(self, batch: Batch) -> str | None:
        """The batch's placement, or `None` for a batch that must be dropped."""
        if not self.lines:
            return SOLE
        line = batch.line
        return next((name for name, at in self.lines.items() if line and alike(line, at)), None)


def like_with_like(sides: Sequence[list[Batch]]) -> list[float]:
    """Each side's time, as the geometric mean over the placements in which all were measured."""
    placements = Placements(batch for side in sides for batch in side)
    medians = []
    for name in placements.names:
        times = [[b.seconds for b in side if placements.of(b) == name] for side in sides]
        if min(map(len, times)) >= LEAST_BATCHES:
            medians.append([median(some) for some in times])
    if not medians:
        raise BenchError("the runs had no placement in common; add --rounds")
    return [geometric_mean(side) for side in zip(*medians, strict=True)]
