"""Tables, as text for a terminal and as Markdown for the docs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """The first column names a row; the others hold figures."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = [
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
            for line in lines
        ]
        return "\n".join([f"== {self.title}", *aligned, self.note]).rstrip() + "\n"

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(line)} |" for line in [self.header, *self.rows])
        rule = "|---" + "|--:" * (len(self.header) - 1) + "|"
        lines = [f"### {self.title}", "", header, rule, *rows, "", self.note]
        return "\n".join(lines).rstrip() + "\n"


def figure(value: float) -> str:
    """Three significant digits or more, without an exponent."""
    size = abs(value)
    return f"{value:,.{(size < 99.95) + (size < 9.995) + (size < 0.9995)}f}"
