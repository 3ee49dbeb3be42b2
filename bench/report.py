"""Turns comparisons into tables."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from compare import Comparison
from libraries import OURS, cores
from processes import Command, run
from tables import Table, figure


def conditions(peers: Sequence[str], stock: bool) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    rustc = " ".join(run(Command(["rustc", "--version"])).output.split()[:2])
    kernel = platform.release().partition("-")[0]
    text = f"Measured on {cores()} cores of {processor}, with Linux {kernel} and {rustc}."
    if set(peers) - {"mpich"}:
        limits = "as shipped" if stock else "raised to cover the 4 KiB and 64 KiB cases"
        text += f"\nOpen MPI's eager limits are {limits}."
    return text


def tables(comparisons: Sequence[Comparison], rounds: int) -> list[Table]:
    details = [_details(comparison) for comparison in comparisons]
    rows = [
        _summary(f"{comparison.title}: {label}", comparison.median_ratios(rivals))
        for comparison in comparisons
        for label, rivals in _rivals(comparison).items()
    ]
    if not rows:
        return details
    header = ["Our time over theirs", "Geometric mean", "Worst", "Worst case", "Cases above 1"]
    note = (
        f"A case's figure is the median of its ratios in {rounds} interleaved rounds."
        " Open MPI is the version that is faster in that case."
    )
    return [*details, Table("Summary", header, rows, note)]


def _rivals(comparison: Comparison) -> dict[str, list[str]]:
    """What ours is held against: the Open MPIs as one, and each other library by itself."""
    open_mpis = comparison.open_mpis
    others = {name: [name] for name in comparison.seconds if name not in (OURS, *open_mpis)}
    return {"Open MPI": open_mpis, **others} if open_mpis else others


def _details(comparison: Comparison) -> Table:
    names = [library.name for library in comparison.libraries]
    header = ["Median time, µs", *names]
    rows = {
        case: [case, *(figure(comparison.median(name, case) * 1e6) for name in names)]
        for case in comparison.iterations
    }
    for index, (label, rivals) in enumerate(_rivals(comparison).items()):
        header += [f"Over {label}", "Range"] if index == 0 else [f"Over {label}"]
        for case, ratio in comparison.median_ratios(rivals).items():
            rows[case].append(f"{ratio:.2f}")
            if index == 0:
                ratios = comparison.ratios(case, rivals)
                rows[case].append(f"{min(ratios):.2f} to {max(ratios):.2f}")
    return Table(comparison.title, header, list(rows.values()))


def _summary(label: str, ratios: dict[str, float]) -> list[str]:
    worst = max(ratios, key=lambda case: ratios[case])
    lost = sum(ratio > 1 for ratio in ratios.values())
    mean = geometric_mean(ratios.values())
    return [label, f"{mean:.2f}", f"{ratios[worst]:.2f}", worst, f"{lost} of {len(ratios)}"]
