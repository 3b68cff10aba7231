"""Turns samples into ratios, and prints them as Markdown."""

import statistics
from dataclasses import dataclass, field
from typing import Optional, Sequence

from .measure import UNTRACED, Samples
from .tools import BCC, BPFTRACE, FLOOR, OURS

COLUMNS = (UNTRACED, FLOOR, OURS, BCC, BPFTRACE)
Series = Sequence[float]


def series(samples: Samples, name: str, figure: str = "ns_each") -> Series:
    return [getattr(sample, figure) for sample in samples[name]]


def added(samples: Samples, name: str) -> Series:
    """What a tracer added to each operation, against the untraced run of the same round."""
    return [a - b for a, b in zip(series(samples, name), series(samples, UNTRACED))]


def ratio(above: Series, below: Series) -> Series:
    return [a / b for a, b in zip(above, below)]


def number(value: float) -> str:
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def spread(values: Series, unit: str) -> str:
    text = number(statistics.median(values)) + unit
    if len(values) > 1:
        low, _, high = statistics.quantiles(values, method="inclusive")
        text += f" ({number(low)} to {number(high)})"
    return text


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


@dataclass
class Report:
    ratios: list[list[str]] = field(default_factory=list)
    figures: list[list[str]] = field(default_factory=list)

    def goal(
        self,
        what: str,
        values: Series,
        at_least: Optional[float] = None,
        at_most: Optional[float] = None,
        unit: str = "x",
    ) -> None:
        """With neither bound, the ratio is only shown."""
        median = statistics.median(values)
        goal = verdict = ""
        if at_least is not None:
            goal, verdict = f"at least {at_least:g}{unit}", "yes" if median >= at_least else "NO"
        if at_most is not None:
            goal, verdict = f"at most {at_most:g}{unit}", "yes" if median <= at_most else "NO"
        self.ratios.append([what, spread(values, unit), goal, verdict])

    def side_by_side(
        self, what: str, samples: Samples, figure: str = "ns_each", ours: str = OURS
    ) -> None:
        cells = []
        for column in COLUMNS:
            name = ours if column == OURS else column
            values = series(samples, name, figure) if name in samples else []
            cells.append(number(statistics.median(values)) if any(values) else "")
        self.figures.append([what, *cells])

    def ours_alone(self, what: str, values: Series) -> None:
        median = number(statistics.median(values))
        self.figures.append([what, *(median if name == OURS else "" for name in COLUMNS)])

    def __str__(self) -> str:
        ratios = table(("Ratio", "Median (quartiles)", "Goal", "Met"), self.ratios)
        return f"{ratios}\n{table(('Median figure', *COLUMNS), self.figures)}"
