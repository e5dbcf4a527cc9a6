"""What `check` found, as lines for a person and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from policyfs.cli.screen import Line, Span, coloured, columns, counted, heading, nearby
from policyfs.owner.explanation import kind_name
from policyfs.owner.survey import Entry, Survey
from policyfs.policy.levels import HIDDEN, NORMAL, Level

_ALIKE_SHOWN_IN_ROOT, _ALIKE_SHOWN_BELOW = 20, 4
_LISTED = 20


class Report(NamedTuple):
    survey: Survey
    history: dict[str, list[str]]
    notices: list[str]
    everything: bool  # collapse nothing

    @property
    def aliases(self) -> list[Entry]:
        return sorted((each for each in self.survey.entries if each.is_alias), key=_path)


def as_json(report: Report) -> dict[str, Any]:
    found = report.survey
    shown = [each for each in found.entries if report.everything or each.stands_out]
    return {
        "roots": [root.place.path for root in found.roots],
        "files": {level.label: found.files[level] for level in Level},
        "folders": {level.label: found.folders[level] for level in Level},
        "refused": _refused(found),
        "entries": [_entry_json(each) for each in sorted(shown, key=_path)],
        "unmatched_rules": [
            {"rule": rule.source, "pattern": rule.text, "level": rule.level.label}
            for rule in found.unmatched
        ],
        "history": report.history,
        "aliases": [_entry_json(each) for each in report.aliases],
        "unreadable": found.unreadable,
        "notices": report.notices,
    }


def _entry_json(entry: Entry) -> dict[str, Any]:
    place = entry.place
    return {
        "path": place.path,
        "type": kind_name(entry.kind),
        "level": place.level.label,
        "rule": str(place.rule) if place.level > NORMAL else None,
        "reason": place.finding.value if place.finding else None,
        "refused": dict(entry.refusals),
    }


def as_lines(report: Report) -> Iterator[Line]:
    found = report.survey
    for root in found.roots:
        yield from _tree(root, report.everything)
        yield []
    yield from columns(
        [
            [
                coloured(level.label),
                (counted(found.files[level], "file"), ""),
                (counted(found.folders[level], "folder"), ""),
            ]
            for level in Level
        ],
        indent="",
    )
    if refused := _refused(found):
        totals = ", ".join(f"{use} {count:,}" for use, count in refused.items())
        yield [("refused", "red"), (f"    {totals}", "")]

    sections: dict[str, list[Line]] = {
        "Rules that match nothing": [
            [(str(rule), ""), coloured(rule.level.label)] for rule in found.unmatched
        ],
        "Secrets that git history holds (--git safe withholds them)": [
            [(nearby(path), "")] for paths in report.history.values() for path in paths
        ],
        "Aliases of restricted files (restricted as well)": [
            [(nearby(place.path), ""), coloured(place.level.label), (str(place.rule), "dim")]
            for place in (each.place for each in report.aliases)
        ],
        "Folders that could not be read, and are not counted": [
            [(nearby(path), ""), (why, "dim")] for path, why in found.unreadable.items()
        ],
        "Notices": [[(notice, "")] for notice in report.notices],
    }
    for title, rows in sections.items():
        if rows:
            shown = rows if report.everything else rows[:_LISTED]
            yield from heading(title)
            yield from columns(shown)
            if len(shown) < len(rows):
                yield [(f"  … and {len(rows) - len(shown):,} more (--all lists them)", "dim")]


def _refused(found: Survey) -> Counter[str]:
    return Counter(use for entry in found.entries for use, _ in entry.refusals)


def _path(entry: Entry) -> str:
    return entry.place.path


def _tree(root: Entry, everything: bool) -> Iterator[Line]:
    """Not rich's Tree, which wraps names and takes seconds for some thousand lines."""
    pending: list[tuple[str, str, Entry | list[Entry]]] = [("", "", root)]
    while pending:
        branch, indent, row = pending.pop()
        if isinstance(row, list):
            yield [(branch, "dim"), *_rest(row)]
            continue
        is_open = everything or row.mixed or row is root
        yield [(branch, "dim"), *_label(row, collapsed=not (is_open and row.children))]
        below = _rows(row, everything) if is_open else []
        for number, each in enumerate(reversed(below)):
            guide, stem = ("├── ", "│   ") if number else ("└── ", "    ")
            pending.append((indent + guide, indent + stem, each))


def _rows(folder: Entry, everything: bool) -> list[Entry | list[Entry]]:
    """Its entries, folders first. Those beyond the first few of a sort share one row."""
    rows: list[Entry | list[Entry]] = []
    most = _ALIKE_SHOWN_BELOW if folder.parent else _ALIKE_SHOWN_IN_ROOT
    sorts: dict[tuple[object, ...], list[Entry]] = {}
    for entry in sorted(folder.children, key=lambda each: (not each.is_folder, each.place.path)):
        if everything or entry.mixed:
            rows.append(entry)
            continue
        place = entry.place
        sort = (
            entry.is_folder,
            place.level,
            entry.is_alias or place.rule,
            entry.refusals,
            place.finding,
        )
        alike = sorts.setdefault(sort, [])
        alike.append(entry)
        if len(alike) <= most:
            rows.append(entry)
    rests = (alike[most:] for alike in sorts.values())
    return rows + [rest if len(rest) > 1 else rest[0] for rest in rests if rest]


def _label(entry: Entry, collapsed: bool) -> Iterator[Span]:
    place = entry.place
    name = place.name if entry.parent else place.path.rstrip("/")
    style = "dim strike" if place.level is HIDDEN else "bold blue" if entry.is_folder else ""
    yield (f"{name}/" if entry.is_folder else name), style
    if entry.link_text is not None:
        yield f" -> {entry.link_text}", "cyan"
    if entry.is_folder and collapsed:
        yield f" ({counted(entry.files, 'file')})", "dim"
    yield from _treatment(entry)


def _rest(entries: list[Entry]) -> Iterator[Span]:
    first = entries[0]
    yield f"… {counted(len(entries), 'more folder' if first.is_folder else 'more file')}", "dim"
    if first.is_folder:
        yield f" ({counted(sum(each.files for each in entries), 'file')})", "dim"
    yield from _treatment(first, with_reasons=False)


def _treatment(entry: Entry, with_reasons: bool = True) -> Iterator[Span]:
    place, with_reasons = entry.place, with_reasons and entry.stands_out
    if place.level > NORMAL or place.finding:
        yield "  ", ""
        yield coloured(place.level.label)
        if with_reasons:
            rule = place.rule if place.level else place.state.suspect
            yield f"  {rule}" + (f" ({place.finding.value})" if place.finding else ""), "dim"
    if entry.refusals:
        yield f"  no {', '.join(use for use, _ in entry.refusals)}", "red"
        if with_reasons:
            yield f"  {'; '.join(dict.fromkeys(why for _, why in entry.refusals))}", "dim"
