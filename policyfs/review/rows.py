"""The visible rows of a tree. Only these travel, so a large tree is as quick as a small one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

Row = dict[str, Any]  # has "path", and "opens" for a folder: whether it does so unasked
PAGE = 200


def visible_rows(
    top: Iterable[Row], children: Callable[[Row], Iterable[Row]], shown: Mapping[str, int]
) -> list[Row]:
    """`shown` has, for each folder that the user has opened or closed, how many entries to show."""
    rows: list[Row] = []
    levels: list[Iterator[Row]] = [iter(top)]
    while levels:
        row = next(levels[-1], None)
        if row is None:
            levels.pop()
            continue
        rows.append(row)
        row["depth"] = len(levels) - 1
        if "opens" in row:
            row["shown"] = count = shown.get(row["path"], PAGE * row.pop("opens"))
            if count:
                levels.append(_first(iter(children(row)), count, row["path"]))
    return rows


def _first(rows: Iterator[Row], count: int, folder: str) -> Iterator[Row]:
    yield from islice(rows, count)
    if next(rows, None):
        yield {"path": f"{folder}//more", "moreOf": folder, "next": count + PAGE}
