"""Audit events and their summary, as lines for a person and as JSON."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

from policyfs.cli.screen import Line, coloured, columns, counted, heading, show
from policyfs.owner.events import Event, Summary, Tally

_TOP_ROWS = 20
_TOP_IN_CELL = 3


def show_events(events: Iterable[Event], as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(json.dumps(event.record) + "\n" for event in events)
        sys.stdout.flush()
    else:
        show(map(_line, events))


def _line(event: Event) -> Line:
    when = (f"{event.time:%Y-%m-%d %H:%M:%S}  ", "dim")
    if event.dropped:
        return [when, (f"{_lost(event.dropped)} on {event.mount}", "yellow")]
    return [
        when,
        coloured(event.verdict, 9),
        (f"{event.operation:<12}", ""),
        (f"{event.program}[{event.pid}]".ljust(16) + "  ", "cyan"),
        (event.path + (event.destination and f" -> {event.destination}"), "bold"),
        (event.reason and f"  {event.reason}", "dim"),
    ]


def _lost(count: int) -> str:
    return f"{counted(count, 'event')} could not be recorded"


def show_summary(summary: Summary, top: int | None, as_json: bool) -> None:
    if not as_json:
        show(_summary_lines(summary, _TOP_ROWS if top is None else top))
        return
    report = {
        "events": summary.events,
        "dropped": summary.dropped,
        "by_path": [{"path": key, **vars(each)} for key, each in summary.by_path[:top]],
        "by_program": [{"program": key, **vars(each)} for key, each in summary.by_program[:top]],
    }
    print(json.dumps(report, indent=2))


def _summary_lines(summary: Summary, top: int) -> Iterator[Line]:
    yield [(counted(summary.events, "event"), "bold")]
    if summary.dropped:
        yield [(_lost(summary.dropped), "yellow")]
    for noun, tallies in (("path", summary.by_path), ("program", summary.by_program)):
        if tallies:
            yield from heading(f"By {noun}")
            yield from columns([_row(*each, noun == "path") for each in tallies[:top]])
            if len(tallies) > top:
                yield [(f"  … and {counted(len(tallies) - top, f'more {noun}')}", "dim")]


def _row(key: str, tally: Tally, with_programs: bool) -> Line:
    return [
        (f"{tally.events:>7,}", "bold"),
        (key, ""),
        (_commonest(tally.verdicts), "yellow"),
        (_commonest(tally.operations), "dim"),
        (_commonest(tally.programs) if with_programs else "", "cyan"),
    ]


def _commonest(counts: Counter[str]) -> str:
    words = [word for word, _ in counts.most_common(_TOP_IN_CELL)]
    return ", ".join(words + ["…"] * (len(counts) > _TOP_IN_CELL))
