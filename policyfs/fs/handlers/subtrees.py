"""The listings of many folders in one answer, for a client that wants only names and levels.

A first listing through the kernel makes a node for each entry, which takes most of its time. This
makes none. A folder that needs anything more is left out, and the client lists that as usual.
"""

import json
from collections.abc import Collection
from stat import S_ISDIR

from policyfs.fs.handlers.context import Context
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, Verdict
from policyfs.policy.waiting import Pending

Row = tuple[str, bool] | tuple[str, bool, str]  # name, whether it is a folder, and any restriction

_ANSWER_BYTES = 60_000  # an extended attribute holds 64 KiB
_MAX_ROWS = _ANSWER_BYTES // len('["a", true]')  # more in one folder cannot fit


def listings_from(fs: Context, top: Place, not_entered: Collection[str]) -> dict[str, list[Row]]:
    """By real path, as many as fit, in the order of a walk by name."""
    listings: dict[str, list[Row]] = {}
    folders, edition = [top], fs.gate.classifier.edition
    bytes_left = _ANSWER_BYTES  # not a count of names, which would tell of the hidden ones
    while folders:
        folder = folders.pop()
        try:
            rows, below = _rows(fs, folder, sorted(fs.store.names(fs.gate.list(folder))))
        except (Denied, OSError):
            continue
        except Pending:
            break
        bytes_left -= len(json.dumps({folder.path: rows}))
        if bytes_left < 0 or fs.gate.classifier.edition != edition:  # our places may be outdated
            break
        listings[folder.path] = rows
        folders += (place for place in reversed(below) if place.name not in not_entered)
    return listings


def _rows(fs: Context, folder: Place, names: list[bytes]) -> tuple[list[Row], list[Place]]:
    gate, rows, below = fs.gate, list[Row](), list[Place]()
    with fs.probe.pin_folder(folder.path) as pinned:
        for name in names:
            text = name.decode("utf-8", "surrogateescape")
            place = gate.classifier.child(folder, text)
            if not gate.lists(place) or (found := fs.probe.stat_in(pinned, name)) is None:
                continue
            place, is_folder = gate.current_effective(place, found), S_ISDIR(found.st_mode)
            row: Row = (text, is_folder)
            if place.level:  # the chain can refuse a stat, but that takes no name from a listing
                try:
                    gate.stat(place, found.st_mode)
                    row = (text, is_folder, place.level.label)
                except Denied as denied:
                    if denied.decision.verdict is Verdict.MISSING:
                        continue
            rows.append(row)
            if len(rows) > _MAX_ROWS:
                break
            if is_folder:
                below.append(place)
    return rows, below
