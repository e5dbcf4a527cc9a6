"""Progress on standard error, and the report as tables on standard output."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

_UNWRAPPED = 1000


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, str, float], None]]:
    """It is drawn only between measurements: a refreshing thread would disturb them."""
    if not sys.stderr.isatty():
        yield _line_per_run()
        return
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda suite, activity, done: bar.update(
            task, description=f"{suite}: {activity}", completed=done, refresh=True
        )


def _line_per_run() -> Callable[[str, str, float], None]:
    last = ""

    def show(suite: str, _activity: str, done: float) -> None:
        nonlocal last
        if (line := f"{suite}: {done:.0%}") != last:
            print(last := line, file=sys.stderr, flush=True)

    return show


def print_report(report: dict[str, Any]) -> None:
    plain = not sys.stdout.isatty()
    console = Console(width=_UNWRAPPED if plain else None, markup=False, highlight=False)
    for summary in report["tables"]:
        console.print(summary["title"], style="bold")
        console.print(_table(summary, plain))
        console.print()
    for line in (*report["notes"], *_circumstances(report)):
        console.print(line, style="dim")


def _table(summary: dict[str, Any], plain: bool) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, style="dim")
    for heading in (*summary["columns"], *summary["ratios"]):
        style = "cyan" if heading in summary["ratios"] else None
        # Stacked, the headings fit in 80 columns.
        text = heading if plain else heading.replace(" / ", " /\n").replace("-", "-\n")
        table.add_column(text, justify="right", overflow="fold", style=style)

    def add_row(name: str, unit: str, medians: dict[str, float], ratios: dict[str, float]) -> None:
        figures = [_figure(medians[c]) if c in medians else "" for c in summary["columns"]]
        factors = [f"{ratios[r]:.2f}" if r in ratios else "" for r in summary["ratios"]]
        table.add_row(name, unit, *figures, *factors)

    for row in summary["rows"]:
        add_row(row["name"], row["unit"], row["medians"], row["ratios"])
    if summary["geometric_means"]:
        add_row("geo. mean", "", {}, summary["geometric_means"])
        table.rows[-1].style = "bold"
    return table


def _figure(value: float) -> str:
    return f"{value:.{0 if abs(value) >= 100 or value == int(value) else 1 if value >= 10 else 2}f}"


def _circumstances(report: dict[str, Any]) -> list[str]:
    return [
        "Medians; runs: {runs}, files: {files:,}, large file: {megabytes} MB".format_map(
            report["settings"]
        ),
        "{processor}, {cores} cores, {memory_gb} GB, Linux {kernel}, {filesystem}, "
        "load {load_at_start} at the start".format_map(report["machine"]),
        ", ".join(f"{name} {number}" for name, number in report["machine"]["versions"].items()),
    ]
