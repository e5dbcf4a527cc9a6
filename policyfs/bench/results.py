"""Samples, and the medians, ratios and means drawn from them."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any


class BenchError(Exception):
    """A step failed or gave a wrong result, so no figure is reported."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"wrong result: {what} is {found!r:.200}, not {wanted!r:.200}")


def expect_lines(what: str, found: list[str], wanted: list[str]) -> None:
    """In any order."""
    expect(f"what {what} lacks", sorted(set(wanted) - set(found)), [])
    expect(f"what {what} adds", sorted(set(found) - set(wanted)), [])
    expect(f"the length of {what}", len(found), len(wanted))


@dataclass
class Table:
    name: str
    title: str
    columns: list[str]
    ratios: list[tuple[str, str]] = field(default_factory=list)  # dividend and divisor
    has_mean: bool = False
    _rows: dict[tuple[str, str], dict[str, list[float]]] = field(default_factory=dict)

    def add(self, row: str, column: str, sample: float, unit: str = "ms") -> None:
        self._rows.setdefault((row, unit), {}).setdefault(column, []).append(sample)

    def summary(self) -> dict[str, Any]:
        rows = [self._summarize(*key, samples) for key, samples in self._rows.items()]
        names = [" / ".join(pair) for pair in self.ratios]
        ratios = {n: [row["ratios"][n] for row in rows if n in row["ratios"]] for n in names}
        ratios = {name: values for name, values in ratios.items() if values}
        return {
            "name": self.name,
            "title": self.title,
            "columns": [c for c in self.columns if any(c in row["medians"] for row in rows)],
            "ratios": list(ratios),
            "rows": rows,
            "geometric_means": {n: geometric_mean(v) for n, v in ratios.items() if self.has_mean},
        }

    def _summarize(self, name: str, unit: str, samples: dict[str, list[float]]) -> dict[str, Any]:
        medians = {column: median(values) for column, values in samples.items()}
        ratios = {
            f"{above} / {below}": medians[above] / medians[below]
            for above, below in self.ratios
            if above in medians and medians.get(below)
        }
        return dict(name=name, unit=unit, medians=medians, ratios=ratios, samples=samples)  # noqa: C408
