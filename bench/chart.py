"""Draws our time over Open MPI's as an SVG chart: a panel for each comparison, a bar for a case.

The scale is logarithmic and the bars start at 1, so a loss looks as large as the same gain.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape
from statistics import geometric_mean

from compare import Comparison
from ratios import STOCK, ratios, rivals

LABELS_WIDTH, PANEL_WIDTH, TOP, ROW_HEIGHT = 130, 200, 96, 20
# Blue and orange stay apart for colour-blind readers.
FASTER, SLOWER, INK, GRID = "#2b6cb0", "#dd6b20", "#1a202c", "#e2e8f0"


def svg(comparisons: Sequence[Comparison], processor: str) -> str:
    panels = [
        (each, {case: ratio.mean for case, ratio in ratios(each, rivals(each)[STOCK]).items()})
        for each in comparisons
    ]
    cases = list(dict.fromkeys(case for _, means in panels for case in means))
    logs = [math.log2(ratio) for _, means in panels for ratio in means.values()]
    octaves = range(math.floor(min(-1, *logs)), math.ceil(max(1, *logs)) + 1)
    width = max(LABELS_WIDTH + PANEL_WIDTH * len(panels) + 10, 1000)
    height = TOP + ROW_HEIGHT * len(cases) + 32

    title = f"Time of spmd over that of stock Open MPI (below 1, spmd is faster), on {processor}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        # Its own background keeps the text readable on a dark page.
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(12, 24, title, "start", 'font-size="14" font-weight="bold"'),
        *(_text(LABELS_WIDTH - 6, _middle(row) + 4, case, "end") for row, case in enumerate(cases)),
    ]
    for index, (comparison, means) in enumerate(panels):
        parts += _panel(LABELS_WIDTH + PANEL_WIDTH * index, comparison, means, cases, octaves)
    return "\n".join([*parts, "</svg>", ""])


def _panel(
    left: int, comparison: Comparison, means: dict[str, float], cases: list[str], octaves: range
) -> Iterator[str]:
    def x(octave: float) -> float:
        return left + 18 + (PANEL_WIDTH - 36) * (octave - octaves[0]) / (len(octaves) - 1)

    centre = left + PANEL_WIDTH / 2
    yield _text(centre, TOP - 32, comparison.title, style='font-weight="bold"')
    yield _text(centre, TOP - 14, f"geometric mean {geometric_mean(means.values()):.2f}")

    bottom = TOP + ROW_HEIGHT * len(cases)
    for octave in octaves:
        stroke = INK if octave == 0 else GRID
        yield f'<path d="M{x(octave):.1f} {TOP}V{bottom}" stroke="{stroke}"/>'
        if octave % math.ceil(len(octaves) / 7) == 0:
            label = f"1/{2**-octave}" if octave < 0 else str(2**octave)
            yield _text(x(octave), bottom + 16, label, style='font-size="10"')

    for case, ratio in means.items():
        y, slower = _middle(cases.index(case)), ratio > 1
        start, end = sorted((x(0), x(math.log2(ratio))))
        yield (
            f'<rect x="{start:.1f}" y="{y - 6}" width="{end - start:.1f}" height="12"'
            f' fill="{SLOWER if slower else FASTER}"/>'
        )
        # On the side of the axis that the bar leaves free.
        offset, anchor = (-4, "end") if slower else (4, "start")
        yield _text(x(0) + offset, y + 4, f"{ratio:.2f}", anchor, 'font-size="11"')


def _middle(row: int) -> int:
    return TOP + ROW_HEIGHT * row + ROW_HEIGHT // 2


def _text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    attributes = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}" {style}'.rstrip()
    return f"<text {attributes}>{escape(text)}</text>"
