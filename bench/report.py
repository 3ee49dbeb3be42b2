"""Turns comparisons into tables."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from compare import Comparison, Entrant
from libraries import cores
from placement import FAR, NEAR, SOLE
from processes import Command, run
from ratios import Ratio, means_by_round, ratios, rivals, seconds
from tables import Table, figure

_GAP_NOTE = "* A library had too few batches in one placement, so this rests on what there was."


def processor() -> str:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name: str = cpu.get("model name", platform.machine())
    # A virtual machine may give every generation the same name.
    if "cpu family" in cpu and "model" in cpu:
        name += f" (family {cpu['cpu family']}, model {cpu['model']})"
    return name


def conditions() -> str:
    rustc = " ".join(run(Command(["rustc", "--version"])).output.split()[:2])
    kernel = platform.release().partition("-")[0]
    return f"Measured on {cores()} cores of {processor()}, with Linux {kernel} and {rustc}."


def tables(comparisons: Sequence[Comparison], rounds: int) -> list[Table]:
    """The cases of each comparison, and then a summary for each rival."""
    rows: dict[str, list[list[str]]] = {}
    for comparison in comparisons:
        for label, group in rivals(comparison).items():
            rows.setdefault(label, []).append(_summary(comparison, group, rounds))
    header = ["", "Geometric mean", "Near", "Far", "Single rounds", "Worst", "Worst case", "Lost"]
    summaries = [
        Table(f"Our time over {label}", header, some, _GAP_NOTE if _has_gap(some) else "")
        for label, some in rows.items()
    ]
    return [*map(_details, comparisons), *summaries]


def _details(comparison: Comparison) -> Table:
    entrants, names = [comparison.ours, *comparison.rivals], comparison.placements.names
    header = ["Median, µs", *(entrant.library.name for entrant in entrants)]
    rows = {case: [case] for case in comparison.cases}
    for case, row in rows.items():
        for entrant in entrants:
            times = (seconds(comparison, entrant, case, name) for name in names)
            row.append(" / ".join(figure(time * 1e6) if time else "-" for time in times))
    for label, group in rivals(comparison).items():
        header += [f"Over {label}", *(["Near / far"] if NEAR in names else [])]
        found = ratios(comparison, group)
        for case, row in rows.items():
            ratio = found.get(case)
            row.append(f"{ratio.mean:.2f}{'' if ratio.complete else '*'}" if ratio else "-")
            if NEAR in names:
                row.append(" / ".join(_mean([ratio] if ratio else [], name) for name in names))
    notes = [_placements(comparison), *([_GAP_NOTE] if _has_gap(list(rows.values())) else [])]
    return Table(comparison.title, header, list(rows.values()), "\n".join(notes))


def _placements(comparison: Comparison) -> str:
    """Says what the machine did, since that decides what the figures stand for."""
    lines = {name: f"{line * 1e9:.0f} ns" for name, line in comparison.placements.lines.items()}
    if not lines:
        return "No cache line was timed, so these mix whichever placements each library met."
    dropped = []
    for entrant in (comparison.ours, *comparison.rivals):
        placed = [comparison.placements.of(batch) for batch in entrant.batches()]
        dropped.append(f"{placed.count(None) / len(placed):.0%}")
    if SOLE in lines:
        seen = f"Only one placement was seen, in which a cache line took {lines[SOLE]}."
    else:
        seen = f"Times are near / far, where a cache line took {lines[NEAR]} / {lines[FAR]}."
    return f"{seen} Batches dropped, by column: {', '.join(dropped)}."


def _summary(comparison: Comparison, group: Sequence[Entrant], rounds: int) -> list[str]:
    found = ratios(comparison, group)
    if not found:
        return [comparison.title, "-*", *["-"] * 6]
    means = {case: ratio.mean for case, ratio in found.items()}
    worst = max(means, key=lambda case: means[case])
    complete = len(found) == len(comparison.cases) and all(r.complete for r in found.values())
    singles = means_by_round(comparison, group, rounds)
    return [
        comparison.title,
        f"{geometric_mean(means.values()):.2f}{'' if complete else '*'}",
        *(_mean(list(found.values()), name) for name in (NEAR, FAR)),
        f"{min(singles):.2f} to {max(singles):.2f}" if singles else "-",
        f"{means[worst]:.2f}",
        worst,
        f"{sum(mean > 1 for mean in means.values())} of {len(means)}",
    ]


def _mean(some: Sequence[Ratio], placement: str) -> str:
    values = [ratio.by_placement[placement] for ratio in some if placement in ratio.by_placement]
    return f"{geometric_mean(values):.2f}" if values else "-"


def _has_gap(rows: Sequence[Sequence[str]]) -> bool:
    return any(cell.endswith("*") for row in rows for cell in row)
